import contextlib
import csv
import io
import json
import random

import openpyxl
import polars
import pytest

from langchain_bayespe import InputError
from langchain_bayespe.cli.arguments import parse
from langchain_bayespe.tables import decoding, labelled
from langchain_bayespe.tables.labelled import read_labelled
from langchain_bayespe.tables.notes import LOGGER
from langchain_bayespe.tables.source import Source
from tests.support import TEAMS

PAIRS = [("I was charged twice", "billing"), ("The app won't start", "technical")] * 2
BODY = "".join(f"{text},{label}\n" for text, label in PAIRS)
ORNAMENTS = [", really", "; why", ' "quoted"', "\nsecond line", "\tx", " | y", " café", " C:\\", " 5'", " it\u2019s"]


@pytest.fixture
def read(tmp_path):
    def read_bytes(content, *options, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        rows = read_labelled(Source.of(parse(["evaluate", str(path), "--model", "unused", *options])))
        return [(text, label) for text, [label] in zip(rows.inputs, rows.found_labels(), strict=True)]

    return read_bytes


def workbook(**sheets):
    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(content)
    return content.getvalue()


def random_table(rng, texts):
    """Pairs, and the lines of an untidy table that holds them."""
    pairs = [
        (text + "".join(rng.sample(ORNAMENTS, rng.choice([0, 0, 1, 3]))), TEAMS[row % 3])
        for row, text in enumerate(rng.sample(texts, rng.randint(9, 30)))
    ]
    lines = [[rng.choice(["text", "Text ", "MESSAGE"]), rng.choice(["label", "Category"]), "id", "note"]]
    lines += [[text, label, str(row), rng.choice(["", "1,5", "ok"])] for row, (text, label) in enumerate(pairs)]
    lines[1][1] = " Billing"
    order = [0, 1, 2, 3][: rng.randint(2, 4)]
    rng.shuffle(order)
    lines = [[line[column] for column in order] for line in lines]
    lines.insert(rng.randint(2, len(lines)), rng.choice([[], [""] * len(order)]))
    return pairs, [*rng.choice([[], [], [["Tickets, May"]], [["Tickets"], []], [["Exported", "today"], []]]), *lines]


@pytest.mark.parametrize("seed", range(80))
def test_any_way_to_save_a_table_reads_the_same(read, tickets, seed):
    rng = random.Random(seed)
    pairs, lines = random_table(rng, tickets[0])
    if seed % 10 == 0:
        assert read(workbook(Tickets=lines)) == pairs
        return
    text, delimiter = io.StringIO(), rng.choice(",;\t|")
    text.write(rng.choice(["", "", f"sep={delimiter}\n"]))
    quoting, ending = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(lines)
    assert read(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))) == pairs


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_is_read_or_refused_with_a_message(read, seed):
    rng = random.Random(seed)
    records = "\n".join(json.dumps({"text": text, "label": label}) for text, label in PAIRS)
    originals = [f"text,label\n{BODY}".encode(rng.choice(["utf-8", "utf-16"])), records.encode()]
    content = bytearray(rng.choice([*originals, workbook(Tickets=[["text", "label"], *PAIRS])]))
    for _ in range(rng.randint(1, 8)):
        content[rng.randrange(len(content))] = rng.choice(b'\0",\n{[\xff\xd8')
    with contextlib.suppress(InputError):
        read(bytes(content[: rng.choice([None, rng.randrange(len(content))])]))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\n".join(json.dumps({"label": label, "text": text}) for text, label in PAIRS), []),
        (json.dumps([{"text": text, "label": label} for text, label in PAIRS], indent=2), []),
        ("text, label\n" + "".join(f'"{text}", "{label}"\n' for text, label in PAIRS), []),
        (f"text,label\n{BODY}text,label\nnot labelled yet,\n,sales\nbroken lookup,#N/A\n", []),
        (f"Feedback\ntext,label\n{BODY}".replace("\n", "\r"), []),
        (f"text,label\n{BODY}".replace("billing", "Billing.", 1), []),
        (f"Export\nwhat,queue\n{BODY}", ["--text-column", "WHAT"]),
        (f"Feedback\n\nwhat,queue\n{BODY}".replace(" ", "\xa0"), ["--text-column", "what"]),
        (BODY, ["--header-row", "0", "--text-column", "1"]),
        (f"text,label\n{BODY}".replace(",", ":"), ["--delimiter", ":"]),
        (
            workbook(Notes=[["Read me"], ["first"]], Data=[[], [None, "text", "label"], *([None, *p] for p in PAIRS)]),
            [],
        ),
        (workbook(Old=[["text", "label"], ["a", "b"]], New=[["text", "label"], *PAIRS]), ["--sheet", "new"]),
    ],
    ids=lambda value: "" if isinstance(value, list) else type(value).__name__,
)
def test_other_forms(read, content, options):
    assert read(content, *options) == PAIRS


@pytest.mark.parametrize(
    ("typed", "labels"),
    [
        (["1", "1.0", " 0", "-1"], [1, 1, 0, -1]),
        (["TRUE", "true", "False"], [True, True, False]),
        (["01", "1", "1.5"], ["01", "1", "1.5"]),
        (["N/A", "None", "n/a"], ["n/a", "None", "n/a"]),
        (["Café", "Cafe\u0301", "tea"], ["Café", "Café", "tea"]),
    ],
)
def test_labels(read, typed, labels):
    found = [label for _, label in read("text;label\n" + "".join(f"some text;{each}\n" for each in typed))]
    assert list(map(repr, found)) == list(map(repr, labels))


def test_columns_are_told_by_their_values_and_the_choice_is_said(read, caplog, monkeypatch):
    monkeypatch.setattr(LOGGER, "propagate", True)
    caplog.set_level("INFO")
    pairs = read("ticket,wording,queue\n" + "".join(f"{n},help with {n},{TEAMS[n % 2]}\n" for n in range(6)))
    assert pairs[0] == ("help with 0", "billing")
    assert "'wording' as --text-column" in caplog.text


def test_unquoted_tsv_keeps_its_quotes(read):
    assert read('text\tlabel\n"Great" film\tgood\n" so dull\tbad\nfine\tgood\n')[1] == ('" so dull', "bad")


def test_one_column_needs_no_quotes(bayespe, saved):
    texts = ["Hello, I was charged twice", "Hi, it crashes", "Well, how much?"]
    run = bayespe("predict", saved, "-", stdin="\n".join(["text", *texts]).encode())
    assert [row["text"] for row in run.rows] == texts
    assert "--header-row 0" in bayespe("predict", saved, "-", stdin=b"I was charged twice\nIt crashes a lot\n").err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("text,label\n", "no row with both"),
        ("text,label\na,b\nc,b\n", "1 different labels"),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(50)), "check --label-column"),
        (f"text,label\n{BODY}\nunquoted, comma,sales\n", "Row 7 .* 3 cells"),
        (f'text,label\n"unclosed,sales\n{BODY}', "Row 2 .* quote"),
        ("text,text,label\na b,c d,e\n", "--text-column.*'text', 'text', 'label'"),
        ("a,b,label\nsome words,more words,x\n", "--text-column"),
        ("".join(f"help me with number {n},{TEAMS[n % 2]}\n" for n in range(9)), "--header-row 0"),
        ('{"text": "a", "label": "b"}\n{"text": \n', "Row 2 .* JSON"),
        (workbook(A=[["text"], ["a"]], B=[["text"], ["b"]]), "--sheet: 'A', 'B'"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "as .xlsx"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_refusals_say_where_and_what_to_do(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_label_merged_over_rows_belongs_to_each(read):
    book, content = openpyxl.Workbook(), io.BytesIO()
    pairs = [("first words", "billing"), ("next words", "billing"), ("last words", "sales")]
    for line in (["Tickets"], ["text", "label"], [], *pairs, ["not labelled yet"]):
        book.active.append(line)
    for cells in ("A1:B1", "A2:A3", "B2:B3", "B4:B5"):
        book.active.merge_cells(cells)
    book.save(content)
    assert read(content.getvalue()) == pairs


def test_a_text_or_a_header_merged_over_rows_is_read_once(read):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Message", "Category", None, "Step"])
    book.active.append([None, None, None, "(number)"])
    pairs = [("first words", "billing"), ("last words", "sales")]
    for pair in pairs:
        book.active.append([*pair, None, 1])
        book.active.append([None, None, None, 2])
    for first in (1, 3, 5):
        book.active.merge_cells(f"A{first}:A{first + 1}")
        book.active.merge_cells(f"B{first}:C{first + 1}")
    book.save(content)
    assert read(content.getvalue()) == pairs


def test_accents_after_the_sample_are_never_misread(read):
    content = "text,label\n" + f"{'plain words ' * 100},billing\n" * 200 + "café,sales\n"
    assert read(content)[-1][0] == "café"
    with pytest.raises(InputError, match=r"Line 202 .*--encoding"):
        read(content.encode("cp1252"))
    assert read(content.encode("cp1252"), "--encoding", "windows-1252")[-1][0] == "café"


@pytest.mark.parametrize(("module", "limit"), [(labelled, "MAX_ROWS"), (decoding, "MAX_LINE_CHARS")])
def test_limits(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(InputError, match=r"over .*3 "):
        read(f"text,label\n{BODY}")


SENTENCES = [f"my card was charged {number} times" for number in range(4)]


@pytest.mark.parametrize(
    ("lines", "option"),
    [
        ([["Ticket Text", "Comment"], *([text, ""] for text in SENTENCES)], "--text-column"),
        ([["Ticket text", "input"], *([text, "email"] for text in SENTENCES)], "--text-column"),
        ([["Anliegen", "Typ"], *([text, "Frage"] for text in SENTENCES), [], ["a b", "question"]], "--header-row"),
    ],
)
def test_a_usual_name_in_an_unusual_place_is_not_trusted(bayespe, table, saved, lines, option):
    run = bayespe("predict", saved, table("odd.csv", *lines))
    assert (run.status, f"Pass {option}" in run.err) == (2, True)


def test_a_classifiers_own_answers_are_not_taken_for_the_truth(bayespe, table, saved):
    bayespe("predict", saved, table("new.csv", ["text"], *zip(SENTENCES)), "--out", "routed.csv")
    run = bayespe("evaluate", saved, "--json", "routed.csv")
    assert (run.status, "own answer" in run.err) == (2, True)


def json_lines(records):
    return "\n".join(map(json.dumps, records))


def parquet(records):
    polars.DataFrame(records).write_parquet(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (json_lines([*({"text": text, "label": [label]} for text, label in PAIRS), {"text": "open", "label": []}]), []),
        ("text,label\n" + "".join(f"{text},['{label}']\n" for text, label in PAIRS), []),
        ("text,sentiment\n" + "".join(f'{text},"{{""choices"": [""{label}""]}}"\n' for text, label in PAIRS), []),
        (
            json.dumps(
                [
                    {"id": 1, "data": {"text": text}, "annotations": [{"result": [{"value": {"choices": [label]}}]}]}
                    for text, label in PAIRS
                ]
            ),
            [],
        ),
        (
            json_lines(
                {"fields": {"body": text}, "responses": {"team": [{"value": label, "user": "u"}]}}
                for text, label in PAIRS
            ),
            ["--label-column", "responses.team.value"],
        ),
        (
            "Summary,Labels,Labels\n"
            + "".join(f"{text},{',' * (n % 2)}{label}{',' * (1 - n % 2)}\n" for n, (text, label) in enumerate(PAIRS)),
            ["--text-column", "summary"],
        ),
        (
            "Comment,Comment,label\n" + "".join(f"hi,{text},{label}\n" for text, label in PAIRS),
            ["--text-column", "Comment#2"],
        ),
        (parquet([{"text": text, "label": label} for text, label in PAIRS]), []),
        ("text,label,,\n" + BODY.replace("\n", ",1,2\n"), []),
    ],
    ids=["doccano", "data frame", "choices", "Label Studio", "Argilla", "Jira", "repeated", "Parquet", "blank names"],
)
def test_exports_of_other_tools(read, content, options):
    assert read(content, *options) == PAIRS


@pytest.mark.parametrize(
    ("label", "message"), [(["a", "b"], "several labels.*--tags"), ({"value": "a"}, "--label-column")]
)
def test_what_is_no_single_label_never_becomes_a_class(read, label, message):
    with pytest.raises(InputError, match=message):
        read(json_lines([{"text": "some words", "label": label}] * 4))


def test_numbers_that_only_look_equal_stay_apart(read):
    typed = ["1", "1,000", "1.000", "10", "1_0"]
    assert [label for _, label in read("text;label\n" + "".join(f"some text;{each}\n" for each in typed))] == typed


@pytest.mark.parametrize("quoted", [True, False])
@pytest.mark.parametrize("text_first", [True, False])
def test_quotes_in_a_tsv_never_merge_rows(read, quoted, text_first):
    texts = ['"Starts with one', "plain words", 'ends with one"', '"Both" sides"', *["two\nlines"] * quoted, "last"]
    pairs, content = [(text, TEAMS[row % 2]) for row, text in enumerate(texts)], io.StringIO()
    lines = [line[:: 1 if text_first else -1] for line in [("text", "label"), *pairs]]
    csv.writer(content, delimiter="\t").writerows(lines)
    assert read(content.getvalue() if quoted else "".join("\t".join(line) + "\n" for line in lines)) == pairs


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Faturamda yanlışlık var, ödemeyi iki kez aldınız ve şimdi iade istiyorum", "cp1254"),  # noqa: RUF001
        ("חויבתי פעמיים על אותה הזמנה ואני מבקש לקבל החזר כספי", "cp1255"),
        ("تم خصم المبلغ مرتين من حسابي وأريد استرداد المال", "cp1256"),
        ("Mir wurde die Gebühr für März zweimal berechnet, bitte prüfen", "cp1252"),
    ],
)
def test_a_code_page_is_read_in_its_own_script(read, text, encoding):
    content = "text;label\n" + "".join(f"{text} {row};{TEAMS[row % 2]}\n" for row in range(8))
    assert read(content.encode(encoding))[0][0] == f"{text} 0"
