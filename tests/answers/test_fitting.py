"""What fits a schema is what JSON Schema says, whatever Python would."""

import pytest
import pytest_asyncio

from tests.harness.transports import module_loop

from .checking import running_schemas

pytestmark = module_loop

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def schemas():
    async with running_schemas() as schemas:
        yield schemas


@pytest.fixture
def misfit(schemas):
    """Check a value as the property `a`, under a schema that a new ask may have."""

    async def check(part, value, **root):
        schema = root | {"properties": {"a": part}}
        await schemas.check_schema("alice", schema)
        return await schemas.misfit("alice", "bob", schema, {"a": value}, 0)

    return check


@pytest.mark.parametrize(
    ("schema", "fitting", "other"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.991),
        ({"multipleOf": 0.1}, 0.3, 0.1 + 0.2),
        ({"multipleOf": 0.01}, 10**400, 1e-12),
        ({"multipleOf": 2.0}, 2**53, 2**53 + 1),
        ({"multipleOf": 3}, 10**30 + 2, 10**30),
        ({"maximum": 2**64}, 2**64, 2**64 + 1),
        ({"const": 10**23}, 1e23, 10**23 + 1),
        ({"type": "integer"}, 1.0, 1.5),
        ({"type": "number"}, 1, True),
        ({"enum": [1]}, 1.0, True),
        ({"uniqueItems": True}, [1, True, "1", [1], {}, []], [1, 1.0]),
        ({"uniqueItems": True}, [10**23, 10**23 + 1], [10**23, 1e23]),
        ({"uniqueItems": True}, [{"a": [0]}, {"a": [False]}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        ({"uniqueItems": False, "maxItems": 2}, [1, 1], [1, 1, 1]),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_numbers_are_compared_as_the_decimals_that_they_spell(misfit, schema, fitting, other):
    assert await misfit(schema, fitting) is None
    assert (await misfit(schema, other)).startswith("at $.a, ")


@pytest.mark.parametrize(
    ("pattern", "fitting", "other"),
    [
        (r"^\p{L}+$", "Zoë", "Zo3"),
        (r"(?<year>\d{4})-\k<year>", "2024-2024", "2024-2025"),
        (r"^\d$", "3", "٣"),
        (r"^(?!_)\w$", "e", "é"),
        (r"^a$", "a", "a\n"),
        (r"^.$", "😀", "\r"),
        (r"^\s$", "\ufeff", "\x85"),
        (r"^\u{1F600}[^]$", "😀\n", "😀"),
        (r"(?<=a+)b", "aab", "b"),
        (r"a\b", "aé", "ab"),
        (r"a\B", "ab", "aé"),
        (r"^[\b]\\b$", "\b\\b", "b"),
        (r"^\<[\>\-]\_$", "<>_", "_"),
    ],
    ids=ascii,
)
async def test_patterns_match_as_in_javascript_for_values_and_for_keys(misfit, pattern, fitting, other):
    assert await misfit({"pattern": pattern}, fitting) is None
    assert f'does not match "{pattern}"' in await misfit({"pattern": pattern}, other)
    for keys in (
        {"patternProperties": {pattern: {}}, "additionalProperties": False},
        {"patternProperties": {pattern: {}}, "unevaluatedProperties": False},
        {"propertyNames": {"pattern": pattern}},
    ):
        assert await misfit(keys, {fitting: 1}) is None
        assert await misfit(keys, {other: 1})


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"uniqueItems": True}, [{"id": n} for n in range(30_000)]),
        ({"uniqueItems": True}, [10**20 + n for n in range(20_000)]),
        ({"pattern": "^(?:(?!xx)(?!yy)(?!zz).)*$"}, "a" * 500_000),
    ],
    ids=["objects", "serial numbers", "text"],
)
async def test_large_answer_that_fits_is_not_refused_for_its_cost(misfit, schema, value):
    assert await misfit(schema, value) is None


async def test_references_that_double_at_each_step_or_never_end_are_not_followed_one_by_one(misfit):
    doubling = {f"{n}": {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)}
    root = {"$defs": doubling | {"50": {"type": "integer", "$ref": "#/$defs/50"}}}
    assert await misfit({"$ref": "#/$defs/0"}, 1, **root) is None
    assert 'not of type "integer"' in await misfit({"$ref": "#/$defs/0"}, "1", **root)


async def test_schema_names_its_draft_or_is_of_2020_12_and_no_draft_enforces_format(misfit):
    assert await misfit({"maximum": 1, "exclusiveMaximum": True}, 1, **{"$schema": DRAFT_4})
    assert await misfit({"items": [{"type": "string"}]}, [1], **{"$schema": DRAFT_7})
    for root in ({}, {"$schema": "urn:example:unknown"}):
        assert await misfit({"prefixItems": [{"type": "string"}]}, [1], **root)
    for root in ({}, {"$schema": DRAFT_4}, {"$schema": DRAFT_7}):
        assert await misfit({"format": "email"}, "nobody", **root) is None


@pytest.mark.parametrize("name", ["Page<Größe, x>", "Page%3CGr%C3%B6%C3%9Fe,%20x%3E"])
async def test_reference_is_followed_whether_or_not_it_is_escaped(misfit, name):
    root = {"$defs": {"Page<Größe, x>": {"type": "string"}}}
    assert 'not of type "string"' in await misfit({"$ref": f"#/$defs/{name}"}, 1, **root)


async def test_constant_that_looks_like_a_schema_is_left_as_it_is(misfit):
    value = {"$ref": "#/a b", "pattern": r"\b"}
    assert await misfit({"const": value, "enum": [value]}, value) is None


@pytest.mark.parametrize("name", ["const", "enum", "properties"])
async def test_property_or_definition_may_have_a_keywords_name(misfit, name):
    root = {"$defs": {name: {"$ref": "#/$defs/Tag<a>"}, "Tag<a>": {"pattern": r"^\<a\>$"}}}
    schema = {"properties": {name: {"$ref": f"#/$defs/{name}", "pattern": r"^\<"}}}
    assert await misfit(schema, {name: "<a>"}, **root) is None
    assert await misfit(schema, {name: "a"}, **root)


def member(tag):
    return {"properties": {"kind": {"const": tag}, "n": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "value", "place"),
    [
        ({"additionalProperties": {"items": False}}, {"b c": [1]}, '$.a["b c"][0]'),
        ({"anyOf": [{"type": "null"}, member("cat")]}, {"n": "x"}, "$.a.n"),
        ({"oneOf": [member("cat"), member("dog")]}, {"kind": "dog", "n": "x"}, "$.a.n"),
        ({"anyOf": [{"type": "null"}, {"type": "string"}]}, 1, "$.a"),
    ],
    ids=["odd key", "optional", "union", "no alternative"],
)
async def test_misfit_names_the_place(misfit, schema, value, place):
    assert (await misfit(schema, value)).startswith(f"at {place}, ")


async def test_misfit_of_a_long_value_is_short_and_still_says_why(misfit):
    problem = await misfit({"additionalProperties": {"maxLength": 3}}, {"k" * 9000: "v" * 9000})
    assert len(problem) < 700 and problem.endswith("longer than 3 characters")


async def test_stored_schema_with_a_pattern_in_pythons_syntax_is_still_enforced(schemas):
    stored = {"properties": {"a": {"pattern": r"\A(?P<x>\w)(?P=x)\Z"}}, "required": ["a"]}
    assert await schemas.misfit("alice", "bob", stored, {"a": "xx"}, 0) is None
    assert "does not match" in await schemas.misfit("alice", "bob", stored, {"a": "xy"}, 0)
    assert "required" in await schemas.misfit("alice", "bob", stored, {}, 0)


async def test_stored_schema_that_cannot_be_read_at_all_leaves_its_ask_answerable(schemas, caplog):
    stored = {"$schema": "http://json-schema.org/draft-03/schema#", "properties": {"a": {"required": True}}}
    assert await schemas.misfit("alice", "bob", stored, {"a": 1}, 0) is None
    assert "taken unchecked" in caplog.text
