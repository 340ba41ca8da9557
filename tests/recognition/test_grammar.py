"""Grammars and the commands file."""

import subprocess
import sys
import unicodedata

import hassil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duomic import DuomicError
from duomic.recognition.commands import from_grammar, load_commands
from duomic.recognition.templates import as_text
from rigs.speech import parse, sentences

WORDS = {"go", "left", "right", "stop", "küche an", "küche"}


def test_alternatives_options_and_slots():
    found = sentences(parse("# moves\n[go] {way}  # either\nstop\n\nway = left | right [right]", WORDS))
    assert set(found) == {"stop", "left", "right", "right right", "go left", "go right", "go right right"}
    assert found["go right right"].slots == {"way": "right right"}


def test_it_knows_which_phrases_begin_longer_ones():
    grammar = parse("go\nstop\n[stop] go left", WORDS)
    said = ("go", "stop", "go left", "stop go left")
    assert [grammar.continues(text.split()) for text in said] == [True, True, False, False]


def test_spelling_as_people_type_it():
    typed = unicodedata.normalize("NFD", "KÜCHE\u00a0 an,\tStop!\r\n")
    assert [arc.word for arc in parse(typed, WORDS).arcs if arc.word] == ["küche an", "stop"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("(go", "not closed"),
        ("(go]", "not closed"),
        ("go)", "not closed"),
        ("go | | stop", "no words"),
        ("go <way>", "<way> is not defined"),
        ("go {0..9}", "0..100:level"),
        ("go {0..999999999:n}", "too large"),
        ("(" + ";".join("abcdefghijkl") + ")", "too large"),
        ("[go] [stop]", "no words"),
        ("{way}", "has no values"),
        ("{a}\na = go {a}", "contains itself"),
        ("{a}\na = go\nA = stop", "twice"),
        ("# nothing", "no phrases"),
        (
            "{s0}\n" + "".join(f"s{i} = {{s{i + 1}}} {{s{i + 1}}}\n" for i in range(18)) + "s18 = go",
            "too large",
        ),
    ],
)
def test_a_bad_grammar_is_explained(text, complaint):
    with pytest.raises(DuomicError, match=complaint):
        parse(text, WORDS)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"()[]{}|=\n#", " go ", " go ", " stop ", "{a}", "\na = left\n"]), max_size=12)
)
def test_any_text_gives_a_forward_graph_or_a_clear_error(parts):
    try:
        grammar = parse("".join(parts), WORDS)
    except DuomicError:
        return
    assert all(arc.source < arc.target for arc in grammar.arcs)
    assert [arc.target for arc in grammar.arcs] == sorted(arc.target for arc in grammar.arcs)
    assert sentences(grammar)
    assert "" not in sentences(grammar)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("go[left]", {"go", "go left"}),  # as in 0.1.1, where every word is the model's
        ("go; left", {"go left"}),
        ("[the ]light[s] on", {"light on", "lights on", "the light on", "the lights on"}),
        ("turn (on;it)", {"turn on it", "turn it on"}),
        ("(t|T)urn(ed|) Küche an", {"turn küche an", "turned küche an"}),
        (
            "to {10..30,10:n}[%| percent]",
            {f"to {n}{unit}" for n in (10, 20, 30) for unit in ("", " %", " percent")},
        ),
    ],
)
def test_template_syntax(text, expected):
    assert set(sentences(parse(text, WORDS))) == expected


SENTENCE_FILE = """
language: en
skip_words: [please]
intents:
  SetVolume:
    data:
      - sentences: ["<set> {player:name} [volume ]to {volume}"]
        slots: {relative: false}
        requires_context: {domain: media_player}
  Play:
    data:
      - sentences: ["play {album}"]
expansion_rules:
  set: (set|turn)
lists:
  album: {wildcard: true}
  volume: {range: {from: 1, to: 2, multiplier: 0.1}}
  player:
    values:
      - {in: "[the] radio", out: Radio, context: {domain: media_player}}
      - {in: lamp, out: Lamp, context: {domain: light}}
"""


def test_a_sentence_file_means_what_it_does_to_hassil(tmp_path, typed_model):
    (path := tmp_path / "sentences.yaml").write_text(SENTENCE_FILE)
    commands, theirs = load_commands(path), hassil.Intents.from_files([path])
    found = sentences(commands.grammar)
    assert len(found) == 2**6
    for text, meaning in found.items():
        result = hassil.recognize(text, theirs)
        assert result, text
        assert meaning[:2] == (result.intent.name, {k: as_text(v.value) for k, v in result.entities.items()})
    assert commands.warnings == ("Play is left out: a wildcard cannot be heard",)


@pytest.mark.parametrize("text", ["", "- a", "intents: {}", "a: [", SENTENCE_FILE.replace("to: 2", "to: x")])
def test_a_bad_sentence_file_is_explained(tmp_path, text):
    (path := tmp_path / "sentences.yaml").write_text(text)
    with pytest.raises(DuomicError, match=r"sentences\.yaml is not a sentence file"):
        load_commands(path)


def test_a_phrase_under_two_intents_is_reported_with_the_winner(tmp_path):
    (path := tmp_path / "commands.toml").write_text(COMMANDS.replace("Move =", 'Up = "go up [yes]"\nMove ='))
    assert load_commands(path).warnings == ("'go up' is a phrase of both Up and Move: Up wins",)


def test_the_default_grid_grammar_is_the_challenges():
    arcs = from_grammar("grid").grammar.arcs
    assert len([arc for arc in arcs if arc.word]) == 4 + 1 + 4 + 25 + 10 + 4
    assert {"white", "blue"} & {arc.word for arc in arcs} == {"white"}


COMMANDS = """wake = ["computer", "jarvis"]
[intents]
Power = "{state}"
Move = ["go {Way}", "{way}"]
[slots]
state = { "on | yes" = true, off = 0 }
Way = ["up", "down"]
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_commands_file(tmp_path, encoding, newline):
    (path := tmp_path / "commands.toml").write_text(COMMANDS, encoding, newline=newline)
    commands = load_commands(path)
    found = sentences(commands.grammar)
    assert commands.intents == ("Power", "Move")
    assert len(found) == 14
    assert found["jarvis yes"] == ("Power", {"state": "true"}, {"state": "yes"}, "yes")
    assert found["computer go up"] == ("Move", {"Way": "up"}, {"Way": "up"}, "go up")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[intents]\nA = "on"\nwake = "computer"', "move it to the top"),
        ('wak = "computer"', "unknown key 'wak'"),
        ('wake = "marvin"\n[intents]\nA = "on"', "'marvin' .*duomic models get typed"),
        ('[intents]\nA = "свет"', "no model for 'свет'.*duomic enroll"),
        ('[intents]\nlight.on = "on"', 'needs quotes: "light.on"'),
        ('[intents]\nA = "{a.b}"\n[slots]\na.b = ["on"]', 'needs quotes: "a.b"'),
        ('[intents]\nA = "{a.b}"\n[slots]\na.b = "on"', 'in quotes: "a.b"'),
        ("[intents]\nA = \u201con\u201d\nB = 1", "line 2.*curly quotes"),
        ('[intents]\nA = "on\u201d', "curly quotes"),
        ('[intents]\nA = "on\nB = "off"', "line 2.*close the quote"),
        ("threshold = " + "9" * 5000, "too long"),
        ('sentences = "absent.yaml"', "cannot read"),
        (f'[intents]\nA = "{{s}}"\n[slots]\ns = {[f"w{n}" for n in range(30_000)]}', "too large"),
        ("threshold = 50", "between 0 and 1"),
        ("version = 2", "version"),
        ('model = "nothing"', "no model"),
        ('[intents]\n"a/#" = "on"', "only letters"),
        ("[intents]\nA = 3", "in quotes"),
        ("[intents]\nA = on", "line 2"),
        ('[intents]\nA = "{s}"\n[slots]\ns = { on = [1] }', "text or a number"),
        ("", "no phrases"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_commands_file_is_explained(tmp_path, text, complaint):
    (path := tmp_path / "commands.toml").write_text(text)
    with pytest.raises(DuomicError, match=f"commands.toml: .*{complaint}"):
        load_commands(path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_another_encoding_is_named(tmp_path, encoding):
    (path := tmp_path / "grammar.txt").write_text("go # Küche", encoding)
    with pytest.raises(DuomicError, match="not UTF-8"):
        from_grammar("home", path)


def test_checking_a_commands_file_loads_no_numba(tmp_path):
    (path := tmp_path / "commands.toml").write_text(COMMANDS)
    code = "import sys, duomic.recognition.commands as c; c.load_commands(sys.argv[1])"
    code += "; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, path], check=True)
