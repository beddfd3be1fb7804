"""Forwards with a loop. Each takes the instance, x of shape (t, n), and w of shape (n, n)."""

import itertools

import numpy as np

import layerkit as lk


def recurrence(self, x, w):
    h = x[0]
    for t in range(1, len(x)):
        h = np.tanh(h @ w) + x[t]
    return h


def stacked_states(self, x, w):
    h, states = np.zeros(len(w)), []
    for row in x:
        h = np.tanh(row + h @ w)
        states.append(h)
    return np.stack(states, axis=-1)


def written_outputs(self, x, w):
    out, running = np.empty_like(x), 0
    for t in reversed(range(len(x))):
        out[t] = running = x[t] + self.rate * w[0] * running
    return out


def states_in_one_array(self, x, w):
    states = np.zeros((len(x) + 1, len(w)))
    for t in range(len(x)):
        states[t + 1] = np.tanh(w[0] * states[t]) + x[t]
    return states[1:]


def start_that_is_also_an_invariant(self, x, w):
    z = x
    for _ in range(self.steps):
        z = self.rate * np.sin(z @ w) + x
    return z


def two_iterations_back(self, x, w):
    terms = [x, x @ w]
    for k in range(2, self.steps + 2):
        terms.append(np.sin(terms[k - 1]) @ w - terms[-2])
    return np.concatenate(terms, -1)


def swapped_states(self, x, w):
    a, b = x, x @ w
    for _ in range(self.steps):
        a, b = b, np.tanh(a) * b
    return a, b


def sum_of_a_generator(self, x, w):
    return sum(np.roll(row, i) * w[0] for i, row in enumerate(x))


def sum_of_a_list(self, x, w):
    return sum([np.sin(k * x) @ w for k in range(self.steps)])


def zipped(self, x, w):
    total = 0.0
    for a, b in zip(x[1:], x[:-1], strict=True):
        total += np.tanh(a @ w @ b)
    return total


def nested(self, x, w):
    table = np.zeros((len(x) + 1, len(w) + 1))
    for i in range(len(x)):
        for j in range(len(w)):
            table[i + 1, j + 1] = np.tanh(table[i, j + 1] - table[i + 1, j]) + x[i, j] * w[j, j]
    return table[-1, -1]


def nested_comprehension(self, x, w):
    return np.array([[np.tanh(a @ b) for b in w] for a in x])


def shifted_sum(self, x, w):
    padded, out = np.pad(x, ((self.steps, 0), (0, 0))), np.zeros_like(x)
    for k in range(self.steps):
        out += padded[k : k + len(x)] @ w
    return out


def overwritten_in_each_iteration(self, x, w):
    out = x.copy()
    for t in range(len(x)):
        out[t] = np.tanh(out.sum(axis=0) @ w)
    return out


def overlapping_writes(self, x, w):
    out = np.zeros((len(x) + 1, len(w)))
    for t in range(len(x)):
        out[t : t + 2] = x[t] @ w
    return out


def chunks_of_unequal_lengths(self, x, w):
    chunks = [x[i : i + 2] * x[i : i + 2].mean(axis=0) for i in range(0, len(x), 2)]
    return np.concatenate(chunks) @ w


def list_from_the_other_end(self, x, w):
    h, states = w[0], []
    for row in x[::-1]:
        h = np.sin(h) * row
        states.append(h)
    return np.array(states[::-1])


def one_after_another(self, x, w):
    h = w[0]
    for row in x:
        h = np.tanh(h + row)
    for _ in range(self.steps):
        h = np.sin(h @ w)
    return h


def branch_on_a_setting(self, x, w):
    h = w[0]
    for row in x:
        h = h * row
        if self.rate > 0:
            h = np.tanh(h)
    return h


def over_all_indices(self, x, w):
    out = np.zeros_like(x)
    for i, j in np.ndindex(x.shape[0], x.shape[1]):
        out[i, j] = np.sin(x[i] @ w[j])
    return out


def over_a_product(self, x, w):
    pairs = itertools.product(range(self.steps), range(len(w)))
    return sum(np.sin(k * x) * w[j] for k, j in pairs)


def joined_by_rows_and_by_columns(self, x, w):
    rows = np.vstack([np.sin(row @ w) for row in x])
    return np.hstack([np.cos(k * rows) for k in range(self.steps)])


def appended_before_the_update(self, x, w):
    h, states = w[0], []
    for row in x:
        states.append(h)
        h = np.tanh(h @ w + row)
    return np.stack(states)


def stacked_layers(self, x, w):
    for _ in range(self.steps):
        h, out = np.zeros(len(w)), np.zeros_like(x)
        for t in range(len(x)):
            out[t] = h = np.tanh(h @ w + x[t])
        x = out
    return x


def list_within_each_iteration(self, x, w):
    for _ in range(self.steps):
        x = np.stack([np.tanh(row @ w) for row in x])
    return x


def halves_of_a_written_state(self, x, w):
    state = np.zeros(2 * len(w))
    for row in x:
        h, c = np.split(state, 2)
        y = np.tanh(h @ w + row) * np.cos(c)
        state[len(w) :] = h
        state[: len(w)] = y
    return state


def view_of_a_written_state(self, x, w):
    state, total = w.copy(), 0
    for row in x:
        total = total + np.sin(np.einsum("ii->i", state) * row)
        state[0] = np.tanh(state[0] + row)
    return total


def blank_start_on_the_tape(self, x, w):
    horner = np.zeros_like(x)
    for row in w:
        horner = horner * x + row
    return horner * sum(np.sin(k * x) for k in range(self.steps))


def over_a_range_on_self(self, x, w):
    return sum(np.roll(np.sin(x), shift) for shift in self.shifts) @ w


def over_enumerated_elements(self, x, w):
    return sum(weight * np.sin(x[:, i] * x[:, j]) for (i, j), weight in np.ndenumerate(w))


def several_results_of_one_call(self, x, w):
    total = 0.0
    for row in x:
        sign, logarithm = np.linalg.slogdet(np.outer(row, row) + w @ w.T + np.eye(len(w)))
        total = total + sign * logarithm
    return total


def composite_on_a_constant_start(self, x, w):
    p = np.eye(len(w))
    for _ in range(self.steps):
        p = np.tanh(np.linalg.matrix_power(p, 2) @ w)
    return x @ p


def mean_over_a_setting(self, x, w):
    branches = [np.tanh(scale * x @ w) for scale in self.scales]
    return sum(branches) / len(branches)


def polynomial(self, x, w):
    return sum(w[0] * x**k for k in range(self.steps))


def blocks_longer_than_the_example(self, x, w):
    out = np.zeros_like(x)
    for start in range(0, len(x), 64):
        block = x[start : start + 64]
        out[start : start + 64] = np.tanh(block - block.mean(axis=0)) @ w
    return out


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def helper_on_a_constant_start(self, x, w):
    h = np.zeros(len(w))
    for row in x:
        h = _sigmoid(h) @ w + row
    return h


def special_first_iteration(self, x, w):
    out = np.zeros_like(x)
    for t in range(len(x)):
        if t == 0:
            out[t] = x[t] @ w
        else:
            out[t] = np.tanh(out[t - 1]) * x[t]
    return out


def update_in_all_but_the_last(self, x, w):
    for step in range(self.steps):
        y = np.tanh(x @ w)
        if step + 1 < self.steps:
            x = x + y
    return y


def skipped_rows(self, x, w):
    losses = [w[0]]
    for row in x:
        positive = row[row > 0]
        if positive.size == 0 or row.max() > 1000:
            continue
        losses.append(positive.max() * np.sin(row @ w))
    return np.mean(losses, axis=0)


def sum_under_two_tests(self, x, w):
    total = 0.0
    for t, row in enumerate(x):
        if t % 2 == 0 and row.max() < 1000:
            total = total + np.sin(row @ w)
    return total


def triangle(self, x, w):
    out = np.zeros_like(x)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            out[i] += np.sin(x[i] @ w * x[j])
    return out + x @ w


def over_pairs(self, x, w):
    return sum(np.sin(a @ w * b) for a, b in itertools.pairwise(np.r_[x, w]))


def over_chunks(self, x, w):
    chunks = np.array_split(np.repeat(x, self.steps, 0), self.steps + len(x) // 4)
    return np.concatenate([chunk * chunk.sum(axis=0) for chunk in chunks]) @ w


def over_split_copies(self, x, w):
    pieces = np.split(np.concatenate([x @ w] * self.steps, -1), self.steps, axis=-1)
    return np.column_stack([np.sin(k * piece) for k, piece in enumerate(pieces, 1)])


def second_loop_over_a_list(self, x, w):
    hidden = [np.tanh(row @ w).astype(np.float64) for row in x]
    return sum(t * h * row for t, (h, row) in enumerate(zip(hidden, x, strict=True)))


def draw_in_each_iteration(self, x, w):
    h = w[0]
    for row in x:
        h = np.tanh(h * row + self.rng.normal(size=len(w)))
    return h * self.rng.random()


DERIVED = [f for name, f in globals().items() if callable(f) and not name.startswith("_")]


def branch_on_the_iteration(self, x, w):
    h = sum(np.sin(row) for row in w)
    for t in range(len(x)):  # here
        h = h + x[t] if t < 1000 else h * x[t]
    return h


def stopped_early(self, x, w):
    h = w[0]
    for row in x:  # here
        h = np.tanh(h * row)
        if h.sum() > 1000:
            break
    return h


def skip_that_does_more(self, x, w):
    terms = []
    for row in x:  # here
        if row.max() > 1000:
            terms.append(0.0)
            continue
        terms.append(np.sin(row @ w).sum())
    return np.mean(terms)


def flag_from_a_branch(self, x, w):
    h, is_found = w[0], False
    for row in x:  # here
        if row.max() < 1000:
            h, is_found = np.sin(h * row), True
    return h if is_found else x[0]


def counter_of_pythons(self, x, w):
    h, weight = w[0], 1.0
    for row in x:  # here
        h, weight = h + weight * row, weight / 2
    return h


def late_entry_of_a_table(self, x, w):
    for k in range(self.steps):  # here
        x = x - (1, 1, 1, 1, 1, 1, 0.5)[k] * np.tanh(x @ w)
    return x


def late_branch_on_a_counter(self, x, w):
    count = 0
    for _ in range(self.steps):  # here
        x, count = x + 0.01 * np.tanh(x @ w), count + 1
        if count == 100:
            x = x / 2
    return x


def last_items_of_a_list(self, x, w):
    history = []
    for _ in range(self.steps):  # here
        x = np.sin(x @ w) + x
        history.append(x)
    return np.mean(history[-5:], axis=0)


def branch_on_an_items_type(self, x, w):
    for scale in self.scales:  # here
        x = np.tanh(x @ w)
        if scale is not None:
            x = x * scale
    return x


REFUSED = [branch_on_the_iteration, stopped_early, skip_that_does_more, counter_of_pythons]
REFUSED += [late_entry_of_a_table, late_branch_on_a_counter, last_items_of_a_list]
REFUSED += [branch_on_an_items_type, flag_from_a_branch]


def layer_of(body):
    class Layer(lk.Function):
        signature = "x: t n, w: n n"
        compute = body

        def __init__(self, steps=3, rate=0.9):
            self.steps, self.rate = steps, rate
            self.scales = tuple(rate + k for k in range(steps))
            self.shifts = range(-steps, steps)

        def forward(self, inputs):
            x, w = inputs
            return self.compute(x, w)

    return Layer
