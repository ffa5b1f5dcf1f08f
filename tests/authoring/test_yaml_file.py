"""The reader of every YAML file that users write."""

import json
import subprocess
import sys
from typing import Annotated, Any, Literal

import msgspec
import pytest

from carnet.common.limits import MAX_NESTING
from carnet.common.problems import MAX_ERRORS
from carnet.common.schema import Lenient, Strict
from carnet_authoring import yaml_file, yaml_tree
from carnet_authoring.yaml_file import InvalidFile


class File(Strict, tag="file"):
    path: str


class Env(Strict, tag="env"):
    name: str


class Config(Strict):
    url: str
    text: str | None = None
    once: bool = False
    tries: Annotated[int, msgspec.Meta(le=9)] = 1
    share: float = 1
    mode: Literal["noop", "signal"] = "noop"
    env: bool | str = False
    auth: list[File | Env] = []
    labels: dict[str, str] = {}


def read(text, schema=Config):
    return yaml_file.loads(text if isinstance(text, bytes) else text.encode(), schema, "c.yaml").value


def refusal(text, schema=Config):
    with pytest.raises(InvalidFile) as raised:
        read(text, schema)
    return raised.value.message


@pytest.mark.parametrize(
    "typed",
    ["001122334455", "no", "1.10", "0x1F", "1e3", "12:30", "2012-10-17", "True", "null", "1_000", "="],
)
def test_a_scalar_stays_the_text_that_was_typed(typed):
    assert read(f"url: {typed}").url == typed


def test_the_schema_converts_what_is_not_text():
    config = read("{url: a, once: Yes, tries: '3', share: 0.5, mode: signal, text: ~, env: true}")
    assert config == Config("a", None, True, 3, 0.5, "signal", True)
    assert read("{url: a, text: 'null', env: TOKEN}") == Config("a", "null", env="TOKEN")


def test_a_section_with_every_entry_commented_out_is_empty():
    assert read("url: a\nauth:\n  # - {type: env, name: X}\nlabels:\n") == Config("a")


CLEAN = "url: https://é.example\nlabels:\n  a: b\ntext: |\n  one\n  two\n"
EXPECTED = Config("https://é.example", "one\ntwo\n", labels={"a": "b"})


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("b\n", "b  \t\n\n"),
        f"---\n{CLEAN}...\n",
        f"# a comment\n---\n{CLEAN}---\n",
        json.dumps(msgspec.to_builtins(EXPECTED), indent="\t"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    assert read(saved) == EXPECTED


def test_anchors_and_merge_keys():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a\ne: {'<<': 4}"
    found = read(text, dict[str, dict[str, str]])
    assert found["c"] == {"x": "3", "y": "1", "z": "2"}
    assert found["d"] == found["a"]
    assert found["e"] == {"<<": "4"}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "the file is empty"),
        ("# only a comment\n", 1, "the file is empty"),
        ("url: a\n---\nurl: b", 3, "a second document"),
        ("url: a\nonce: true\n'url': b", 3, "duplicate key 'url', first on line 1"),
        ("url: a\nlabels:\n  1: a\n  '1': b", 4, "duplicate key '1'"),
        ("url: a\nonec: true", 2, "unknown key 'onec': did you mean 'once'?"),
        ("URL: a", 1, "did you mean 'url'?"),
        ("url: a\nzzz: 1", 2, "check its indentation; the keys here are url, text, once"),
        ("url: a\nlab: {}", 2, "did you mean 'labels'?"),
        ("url: a\nlabels: {a:b}", 2, "put a space after the colon"),
        ("url: a\nlabels: null", 2, "there is no value"),
        ("once: true", 1, "the key 'url' is missing"),
        ("url:\n", 1, "there is no value"),
        ("url: a\ntext:\n", 2, "there is no value"),
        ("url: [a]", 1, "expected a single value, but found a list"),
        ("url: a\nauth: {type: env}", 2, "start each item with `- `"),
        ("url: a\nauth: [env]", 2, "write it as {type: ...}"),
        ("url: a\nlabels:\n  a:b", 2, "a space after each colon"),
        ("url: a\nauth:\n- {path: a}", 3, "'type' is missing: add it, with one of file, env"),
        ("url: a\nauth:\n- {typ: file}", 3, "did you mean 'type'?"),
        ("url: a\nauth:\n- type: fille", 3, "did you mean 'file'?"),
        ("url: a\nauth:\n- type: [file]", 3, "expected one of file, env"),
        ("url: a\nauth:\n- type: env\n  name: a\n  path: b", 5, "unknown key 'path' for type env"),
        ("url: a\nonce: maybe", 2, "use true or false"),
        ("url: a\ntries: 010", 2, "leading zero"),
        ("url: a\ntries: 10", 2, "<= 9"),
        ("url: a\nmode: signl", 2, "did you mean 'signal'?"),
        ("url: a\nlabels:\n\ta: b", 3, "spaces, not tabs"),
        ("url: a\ntext: b: c", 2, "quote a value that holds ': '"),
        ("url: a\nlabels: {a: ${b}}", 2, "quote a value that holds ${...}"),
        ("url: a\ntext: *.example", 2, "quote a value that starts with *"),
        ('url: a\ntext: "open\n\n', 4, "starts on line 2"),
        ("url:\xa0a\ntext: b", 2, "no-break space"),
        ("```yaml\nurl: a\n```", 1, "remove the ```"),
        ("url: ! main", 1, "the tag '!' means nothing here"),
        ("url: !%ed%a0%80 a", 1, "remove the tag"),
        ("%TAG !a! a\n" * 101, 1, "%TAG means nothing here"),
        ("url: *nowhere", 1, "names no anchor"),
        ("labels: &loop {a: *loop}", 1, "names no anchor"),
        ("url: a\nlabels: {<<: text}", 2, "<< takes a mapping"),
        ("url: {{ url }}", 1, "a key must be text"),
        ("url: !!python/object/apply:os.getcwd []", 1, "means nothing here"),
        ("url: a\ntext: café".encode("latin-1"), 2, "save it as UTF-8"),
        ("url: a\ntext: \x1b[2J", 2, "control characters"),
    ],
)
def test_a_problem_has_its_file_line_and_fix(text, line, words):
    message = refusal(text)
    assert message.startswith(f"c.yaml:{line}: ")
    assert words in message


def test_problems_come_together_in_the_order_of_the_file():
    assert [line.split(": ")[0] for line in refusal("once: x\nzzz: 1\n").split("\n")] == [
        "3 problems",
        "c.yaml:1",
        "c.yaml:1",
        "c.yaml:2",
    ]
    many = "url: a\n" + "".join(f"key{number}: 1\n" for number in range(5000))
    assert refusal(many).startswith(f"{MAX_ERRORS} problems or more")


def test_a_later_check_can_name_a_line():
    document = yaml_file.loads(
        b"url: a\nauth:\n- {type: env, name: a}\n- type: file\n  path: b", Config, "c.yaml"
    )
    assert document.error(("auth", 1, "path"), "no").message == "c.yaml:5: auth[1].path: no"
    assert document.line(("auth", 1, "unwritten", 3)) == 4


def test_the_documents_of_a_foreign_file(write):
    class Manifest(Lenient):
        kind: str

    first, second = yaml_file.load_documents(write('---\nkind: A\nn: [01, null]\n---\n---\n{"kind": "B"}\n'))
    assert first.value == {"kind": "A", "n": ["01", None]}
    assert (first.read_as(Manifest).value, second.line(("kind",))) == (Manifest("A"), 6)


def nested(depth):
    return "[" * depth + "]" * depth


def test_nesting_just_under_and_over_the_limit():
    assert read(nested(MAX_NESTING), Any)
    for text in (nested(MAX_NESTING + 1), nested(1_000_000), "- " * 1_000_000, "{a: " * 1_000_000):
        assert f"more than {MAX_NESTING} levels" in refusal(text, Any)


def test_nesting_counts_through_aliases():
    def chain(length):
        return "- &a0 []\n" + "".join(f"- &a{n} [*a{n - 1}]\n" for n in range(1, length))

    assert read(chain(MAX_NESTING - 1), Any)
    assert "levels deep" in refusal(chain(MAX_NESTING), Any)


@pytest.mark.parametrize("use", ["[{}]", "{{<<: [{}]}}"])
def test_an_alias_bomb_is_refused(use):
    levels = (f"a{n}: &a{n} {use.format(', '.join([f'*a{n - 1}'] * 9))}\n" for n in range(1, 12))
    assert "with each alias written out" in refusal("a0: &a0 {x: y}\n" + "".join(levels), Any)


def test_values_just_under_and_over_the_limit():
    def of(values):
        thousands, rest = divmod(values - 1, 1000)
        return f"[&a [{'x,' * 999}], {'*a,' * (thousands - 1)} {'x,' * rest}]".encode()

    assert yaml_tree.parse(of(yaml_tree.MAX_VALUES))
    assert f"{yaml_tree.MAX_VALUES:,} values" in refusal(of(yaml_tree.MAX_VALUES + 1), Any)


def test_a_long_text_costs_its_length_at_each_use():
    assert "with each alias written out" in refusal(f"[&a {'x' * 2**20}, {'*a,' * 16}]", Any)


def test_size_just_under_and_over_the_limit(write):
    largest = b"url: a\n#".ljust(yaml_tree.MAX_FILE, b"x")
    assert yaml_file.load(write(largest), Config).value.url == "a"
    with pytest.raises(InvalidFile, match="larger than 16 MiB"):
        yaml_file.load(write(largest + b"x"), Config)


def test_reading_a_file_imports_no_aws_sdk():
    code = "import sys, carnet_authoring.policy_file; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
