"""Appendix A's exercises. Older copies of the chapters have them too, and look there."""

from rnnrl_lessons.exercises import for_chapter

cut_points = for_chapter(5).cut_points
