"""The operations that a star takes, against one core's rate: python -m benchmarks.arithmetic"""

from collections import Counter

from benchmarks import common

common.pin_to_one_core()
import jax  # noqa: E402
import jax.extend  # noqa: E402
import numpy as np  # noqa: E402

import nsml  # noqa: E402

KINDS = {
    "Additions and multiplications": "add sub mul neg integer_pow square reduce_sum",
    "Divisions and roots": "div sqrt rsqrt",
    "Exponentials and logarithms": "exp expm1 log log1p pow",
}
VECTOR, TRIPS = 2048, 20_000  # of the timed loops, which stay in the core's nearest cache


def count(jaxpr):
    """Floating-point operations by name, with each loop counted in full."""
    total = Counter()
    for equation in jaxpr.eqns:
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            trips = equation.params.get("length", 1)
            total.update({name: n * trips for name, n in count(inner).items()})
        shapes = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if floats := [s.size for s in shapes if getattr(s, "dtype", None) == np.float64]:
            total[equation.primitive.name] += max(floats)
    return total


def rate(step):
    """Of one operation on vectors, in compiled code."""
    loop = jax.jit(
        lambda x: jax.lax.fori_loop(0, TRIPS, lambda _, x: step(x), x),
        compiler_options={"xla_cpu_prefer_vector_width": 512},
    )
    return VECTOR * TRIPS / common.best_time(lambda: loop(np.full(VECTOR, 0.5)))


def main():
    many = common.random_read_polytropes(4096)
    operations = count(jax.make_jaxpr(nsml.solve_sequence)(nsml.take(many, 0)).jaxpr)
    matrix = jax.numpy.ones((1024, 1024))
    rates = (
        2 * 1024**3 / common.best_time(lambda: matrix @ matrix),
        rate(lambda x: 1.5 / (x + 1)),
        rate(lambda x: jax.numpy.exp(-x)),
    )
    counts = [sum(operations[n] for n in names.split()) / common.STARS for names in KINDS.values()]
    times = np.divide(counts, rates)
    print(common.describe_machine(), "\n")
    common.print_markdown(
        ("Operations", "For a star", "The core's rate, 1e9/s", "ns"),
        (
            (kind, f"{n:,.0f}", f"{r / 1e9:.3g}", f"{t * 1e9:.0f}")
            for kind, n, r, t in zip(KINDS, counts, rates, times, strict=True)
        ),
    )
    taken = common.best_time(lambda: nsml.solve_batch(many)) / 4096 / common.STARS
    print(f"\nA star takes {taken * 1e9:.0f} ns, {taken / times.sum():.1f} times their sum.")


if __name__ == "__main__":
    main()
