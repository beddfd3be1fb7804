"""From a symbolic trace of forward to the source of its backward.

The reverse pass on Tracers gives a graph that is right, and that nobody would write: it sums over
axes that were never broadcast, and computes arrays just for their shapes. So it is tidied first.
What may be left out is decided by *probes*: the same graph at other lengths, ranks and settings. A
step is needless only if it is so at every probe, and ``deriving`` checks the result in any case.

``gradients`` runs the steps in order. ``kinks`` and ``idioms`` choose the rules. ``shapes``,
``owners`` and ``factors`` tidy the graph through ``rewriting``; ``filters`` finds the lengths that
probes cannot vouch for. ``limits`` guards against 0/0, and ``replay`` repeats random draws.
``states`` tidies loops, and ``tapes`` makes plain ones of the reverse ones. ``names``,
``variables``, ``statements`` and ``expressions`` write one path through forward, with ``reads`` and
``writes`` to say what may be done in place. ``branches`` joins the paths.
"""
