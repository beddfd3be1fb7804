"""``for`` loops whose number of iterations depends on a length or a setting.

Python runs such a loop as usual, so the trace has one copy of the body for each iteration. That
graph holds for one size only. ``recording`` and ``timeline`` say which nodes each iteration has
made. ``rolling`` replaces the copies by a single node, which ``body`` builds and ``graph`` defines.
``lists`` makes a state of a list that the loop has filled.

The reverse pass makes a second loop of each, which takes the iterations from last to first.
"""
