"""The smallest training loop: find the lowest point of x² − 3x + 4, which is at x = 1.5."""

import layerkit as lk


class Parabola(lk.Link):
    def __init__(self):
        super().__init__()
        self.x = lk.Parameter(3.0)

    def forward(self):
        return self.x**2 - 3 * self.x + 4


def main():
    parabola = Parabola()
    optimizer = lk.optimizers.Adam(parabola.parameters(), lr=0.01)
    for _ in range(1000):
        optimizer.zero_grad()
        parabola().backward()
        optimizer.step()
    print(f"x = {parabola.x:.4f}, y = {parabola():.4f}")


if __name__ == "__main__":
    main()
