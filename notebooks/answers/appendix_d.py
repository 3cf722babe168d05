"""Appendix D's exercises. Older copies of the chapters have them too, and look there."""

from rnnrl_lessons.exercises import for_chapter

reach = for_chapter(9).reach
