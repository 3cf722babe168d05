"""Appendix B's exercises. Older copies of the chapters have them too, and look there."""

from rnnrl_lessons.exercises import for_chapter

last_outputs = for_chapter(3).last_outputs
joining = for_chapter(12).joining
