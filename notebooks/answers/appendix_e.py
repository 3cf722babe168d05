"""Appendix E's exercises. Older copies of the chapters have them too, and look there."""

from rnnrl_lessons.exercises import for_chapter

counted = for_chapter(14).counted
