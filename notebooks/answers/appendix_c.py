"""Appendix C's exercises. Older copies of the chapters have them too, and look there."""

from rnnrl_lessons.exercises import for_chapter

softening = for_chapter(8).softening
