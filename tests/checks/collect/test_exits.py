"""A layer's process ends as a Python program does."""

from pathlib import Path

from tests.checks.collect.files import SINE, check, write


def test_a_file_that_is_left_open_has_each_line_once():
    logs = """
    log = open("log.txt", "w")
    log.write("imported\\n")
    atexit.register(log.write, "at exit\\n")

    class First(Sine):
        @classmethod
        def examples(cls, rng):
            if not hasattr(cls, "is_logged"):
                cls.is_logged = log.write(f"{cls.__name__}\\n")
            yield lk.Example(cls(), rng.random((2, 3)))

    class Second(First):
        pass
    """
    check(write("a.py", SINE, logs), "-j1", "-k", "gradients")
    assert Path("log.txt").read_text().splitlines() == ["imported", "First", "Second", "at exit"]


def test_a_child_that_the_layer_forks_may_exit():
    forking = """
    class Forks(Sine):
        def backward(self, inputs, grad_outputs):
            if os.fork() == 0:
                sys.exit(0)
            os.wait()
            return super().backward(inputs, grad_outputs)
    """
    write("a.py", SINE, forking)
    assert "1 layer: 1 passed" in check("a.py:Forks", "-k", "gradients").stdout
