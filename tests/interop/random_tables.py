"""Seeded tables of random types, whose batches differ in size and in their dictionaries."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

TEXTS = [
    "",
    " ",
    "a",
    "NA",
    "007",
    "1.5",
    "true",
    'q"q',
    "a,b",
    "a;b",
    "a|b",
    "a\tb",
    "two\nlines",
    "cr\r",
    "\\",
]
TEXTS += [
    "=1+1",
    "Total",
    "\ufeffmark",
    "né à Zürich, and longer than twelve bytes 🦀",
    "{}",
    "2024-01-02",
    "NaN",
]
FLOATS = [0.0, -0.0, 1.5, 0.1, 1e300, 5e-324, 2.0**53 + 2, float("nan"), float("inf"), float("-inf")]


def between(low, high):
    return lambda rng: rng.choice([low, high, 0, rng.randint(low, high)])


LEAVES = {
    pa.null(): lambda _: None,
    pa.bool_(): lambda rng: rng.random() < 0.5,
    pa.int8(): between(-128, 127),
    pa.int64(): between(-(2**63), 2**63 - 1),
    pa.uint64(): between(0, 2**64 - 1),
    pa.float32(): lambda rng: rng.choice([0.5, -2.25, 1e10, float("nan")]),
    pa.float64(): lambda rng: rng.choice([*FLOATS, rng.random()]),
    pa.decimal128(30, 4): lambda rng: Decimal(f"{rng.randint(-(10**29), 10**29)}e-4"),
    pa.date32(): between(-100_000, 2_000_000),
    pa.timestamp("us"): between(-(10**15), 10**17),
    pa.timestamp("ns"): between(-(2**62), 2**62),
    pa.timestamp("ms", "Europe/Amsterdam"): between(-(10**13), 10**13),
    pa.time64("us"): between(0, 86_399_999_999),
    pa.duration("ms"): between(-(10**12), 10**12),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], lambda rng: rng.choice(TEXTS)),
    pa.binary(3): lambda rng: rng.randbytes(3),
    pa.binary(): lambda rng: rng.randbytes(rng.choice([0, 1, 20])),
}


def any_type(rng, depth=2):
    leaf = rng.choice(list(LEAVES))
    kind = rng.choice(["leaf"] * 4 + ["dictionary"] * 2 + ["runs"] + ["list", "struct", "map"] * (depth > 0))
    if kind == "leaf" or leaf in (pa.null(), pa.string_view()):
        return leaf
    if kind == "dictionary":
        return pa.dictionary(rng.choice([pa.int8(), pa.uint16(), pa.int32()]), leaf)
    if kind == "runs":
        return pa.run_end_encoded(pa.int32(), leaf)
    inner = any_type(rng, depth - 1)
    if kind == "list":
        return rng.choice([pa.list_, pa.large_list])(inner)
    return pa.struct({"a": inner, "b": leaf}) if kind == "struct" else pa.map_(pa.string(), inner)


def any_array(rng, type, rows):
    mask = pa.array([rng.random() < 0.2 for _ in range(rows)], pa.bool_())
    if pa.types.is_dictionary(type):
        # A dictionary can hold a NULL among its values, as well as among its keys.
        values = any_array(rng, type.value_type, rng.randint(1, 30))
        keys = pa.array([rng.randrange(len(values)) for _ in range(rows)], type.index_type)
        return pa.DictionaryArray.from_arrays(
            pc.if_else(mask, pa.scalar(None, type.index_type), keys), values
        )
    if pa.types.is_run_end_encoded(type):
        ends = sorted({*rng.sample(range(1, rows + 1), rows // 3), rows} - {0})
        return pa.RunEndEncodedArray.from_arrays(ends, any_array(rng, type.value_type, len(ends)), type)
    if pa.types.is_struct(type):
        members = [any_array(rng, field.type, rows) for field in type]
        return pa.StructArray.from_arrays(members, fields=list(type), mask=mask)
    if pa.types.is_nested(type):
        offsets = [0]
        for is_null in mask.to_pylist():
            offsets.append(offsets[-1] + (0 if is_null else rng.randint(0, 2)))
        if pa.types.is_map(type):
            keys = pa.array([f"k{n % 2}" for n in range(offsets[-1])], pa.string())
            return pa.MapArray.from_arrays(
                offsets, keys, any_array(rng, type.item_type, len(keys)), mask=mask
            )
        lists = pa.LargeListArray if pa.types.is_large_list(type) else pa.ListArray
        return lists.from_arrays(offsets, any_array(rng, type.value_type, offsets[-1]), mask=mask)
    return pa.array([None if is_null else LEAVES[type](rng) for is_null in mask.to_pylist()], type)


def any_batches(rng):
    """At least one. Each is a slice of a longer one."""
    names = rng.sample(["a", "b c", "x;y", "é", 'q"', "n"], rng.randint(1, 4))
    types = [any_type(rng) for _ in names]
    sizes = [rng.choice([0, 1, 2, 7, 60]) for _ in range(rng.randint(1, 5))]
    return [pa.record_batch([any_array(rng, it, rows + 1) for it in types], names).slice(1) for rows in sizes]
