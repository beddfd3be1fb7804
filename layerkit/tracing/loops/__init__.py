"""``for`` loops whose number of iterations depends on a length or a setting.

Python runs such a loop as usual, so the trace has one copy of the body for each iteration. That
graph holds for one size only. ``recording`` and ``timeline`` say which nodes each iteration has
made. ``rolling`` replaces the copies by a single node, which ``graph`` defines. ``body`` builds it
where all iterations take the same steps, and ``branching`` where they do not; ``building`` serves
both. ``lists`` makes a state of a list that the loop has filled, and ``triangles`` deals with an
inner loop that is sometimes short.

The reverse pass makes a second loop of each, which takes the iterations from last to first.
"""
