"""Whole manifest files drawn at random, and what kubectl and we read from them."""

import json
import re

import kubeling
from kubeling._toolkit.manifests.read import read_manifests

NUMBERS = """0 -0 1 -17 1.0 1.5 -0.0 1e3 1E-7 0.000001 1234567.5 1e15 1e18 1e19 1e20 1e21 1.7e308 5e-324
9007199254740992 9007199254740993 -9007199254740993 9007199254740993.0 1.2345678901234567e18 9223372036854775807
9223372036854775808 -9223372036854775808 -9223372036854775809 18446744073709551615 18446744073709551616
123456789012345678901234567890""".split()  # noqa: SIM905
WORDS = """y N yes No on OFF tRue true 0644 0o644 0O7 0x1F -0x_f 0b11 0b-1 -0b1 08 1_000 1_ +_1 .5 ._5 .5_5 5. +1 1e+_3
1e 0x 1e999 +18446744073709551615 0xFFFFFFFFFFFFFFFF +0xFFFFFFFFFFFFFFFF 0x1FFFFFFFFFFFFFFFF 1:30 2001-02-03
2001-02-03T04:05:06Z = 1.2.3 a:b a#b é 😀 http://a:1/b 100m 1Gi a\\'b -a ---a ...a 3.14159265358979 1e40 ٣
""".split()  # noqa: SIM905
SCALARS = [
    *("", "~", "null", "Null", "<<", "two words", "a # comment", "''", "'it''s'", "'a\\'", "'1'", '"y"', '"it\\\'s"'),
    *('"\\\\\'"', '"\\t\\x41\\u00e9\\U0001F600\\0\\e\\_\\N\\L\\ "', '"a:, b:]"', "[a:, b]", "{a:}", "[]", "{}"),
    *("!!str 1", '!!int "3"', "!!float 1", "!!float 9007199254740993", "!!bool yes", "!!null ~", "!!binary aGk="),
    *("!!binary 4oI=", "!custom 1", "! 1", "!!set {a, b}", "!!timestamp 2001-02-03", "a\u2028", "a\xa0", "a\t"),
]
KEYS = ["a", "b", "kind", "metadata", "items", "'<<'", "!!str <<", '"quoted key"', "''", "? a\n"]
BLOCK_LINES = ["first", "last", "", "", " ", "  deeper", "trailing  ", "# no comment", "---", "...", "\ttab", "a\\'b:,"]
SEPARATORS = ["---"] * 4 + ["--- ", "---\t", "--- # comment", "---# comment", "---#", "---  #", "---\xa0", "...\n---"]
BLANKS = ["", "\n", "# comment\n", "  \n", "null\n", "~\n", "  # indented\n\n"]
JSON_TEXTS = ['"é"', '"\\ud83d\\ude00"', '"\\/"', '"\\u0000\\n"', '"no"', '"\x7f\u2028"', '"---"', "true", "null"]


class Generator:
    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.anchors, self.maps = [], []

    def sometimes(self, chance):
        return self.random.random() < chance

    def several(self, least, most):
        return range(self.random.randint(least, most))

    def file(self, name):
        """The bytes of a file whose objects all have this name."""
        if self.sometimes(0.25):
            joint = self.pick(["", "\n", " ", "\n\n", "\n---\n", "\nnull\n"])
            text = self.pick(["", "\n", " "]) + joint.join(self.json_document(name) for _ in self.several(1, 3))
            text += self.pick(["\n"] * 5 + ["\n# comment\n", f"\n---\n{self.yaml_document(name)}"])
        else:
            text = self.pick(["", "", "---\n", "--- # comment\n", "# comment\n---\n", "\n"]) + self.yaml_document(name)
            for _ in self.several(0, 2):
                text += f"{self.pick(SEPARATORS)}\n"
                text += self.pick(BLANKS) if self.sometimes(0.2) else self.yaml_document(name)
            text += self.pick([""] * 8 + ["...\n", "---\n", "---#\n", "# comment\n", "\n\n", " \n", "... # end\n"])
        text = text.removesuffix("\n") if self.sometimes(0.4) else text
        text = text.replace("\n", self.pick(["\n"] * 6 + ["\r\n", "\r\n", "\r\r\n"]))
        if self.sometimes(0.2):
            return f"\ufeff{text}".encode(self.pick(["utf-8", "utf-16-le", "utf-16-be"]))
        return text.encode()

    def json_document(self, name):
        if self.sometimes(0.2):
            items = ",".join(self.json_object(name) for _ in self.several(0, 2))
            return f'{{"apiVersion": "v1", "kind": "List", "items": [{items}]}}'
        return self.json_object(name)

    def json_object(self, name):
        space, spec = self.pick([" ", "", "\n\t"]), self.json_value(2)
        return f'{{"apiVersion": "v1",{space}"kind": "Thing", "metadata": {{"name": "{name}"}}, "spec": {spec}}}'

    def json_value(self, depth):
        if not depth or self.sometimes(0.3):
            return self.pick(NUMBERS + JSON_TEXTS)
        values = [self.json_value(depth - 1) for _ in self.several(0, 4)]
        if self.sometimes(0.5):
            return f"[{', '.join(values)}]"
        return "{" + ", ".join(f'"{self.pick(["a", "<<", "kind", "metadata"])}":{value}' for value in values) + "}"

    def yaml_document(self, name):
        self.anchors, self.maps = [], []
        if not self.sometimes(0.2):
            return self.yaml_object(name, "")
        kind, indent = self.pick(["List", "ThingList"]), self.pick(["", "  "])
        items = [f"{indent}- {self.yaml_object(name, indent + '  ').lstrip()}" for _ in self.several(0, 3)]
        return f"apiVersion: v1\nkind: {kind}\nitems:\n{''.join(items)}"

    def yaml_object(self, name, indent):
        head = f"{indent}apiVersion: v1\n{indent}kind: Thing\n{indent}metadata: {{name: {name}}}\n"
        return f"{head}{indent}spec:\n{self.mapping(indent + '  ', 2)}"

    def mapping(self, indent, depth):
        text, has_odd_key = "", False
        for _ in self.several(1, 4):
            if self.maps and self.sometimes(0.3):
                first, second = self.pick(self.maps), self.pick(self.maps)
                text += f"{indent}<<: {self.pick([f'*{first}', f'[*{first}, *{second}]', '{a: merged}'])}\n"
            # kubectl picks at random between two keys of different types that are spelled alike.
            is_odd = not has_odd_key and not self.maps and self.sometimes(0.3)
            key = self.pick([*WORDS, *NUMBERS, ".inf", "-.inf"] if is_odd else KEYS).replace("\n", f"\n{indent}")
            has_odd_key |= is_odd
            text += f"{indent}{key}: {self.value(indent + '  ', depth)}"
        return text

    def value(self, indent, depth):
        if self.anchors and self.sometimes(0.1):
            return f"*{self.pick(self.anchors)}\n"
        anchor = f"a{self.random.randrange(10**9)}" if self.sometimes(0.3) else ""
        form = self.pick(
            ["scalar", "scalar", "block", "block", "folded", "flow", *["map", "map", "list"] * bool(depth)]
        )
        if form == "map":
            text = f"\n{self.mapping(indent, depth - 1)}"
        elif form == "list":
            text = "\n" + "".join(f"{indent}- {self.value(indent + '  ', depth - 1)}" for _ in self.several(1, 3))
        elif form == "block":
            header = self.pick("|>") + self.pick(["", "", "-", "+", "2", "2-", "+2"]) + self.pick(["", "", " ", " # c"])
            lines = [self.pick(["first", "first", ""]), *(self.pick(BLOCK_LINES) for _ in self.several(0, 3))]
            text = header + "\n" + "".join(f"{indent if line else ''}{line}\n" for line in lines)
        elif form == "folded":
            mark, ending = self.pick(["", "'", '"']), self.pick(["", " ", "\n", "\\"])
            text = f"{mark}first{ending}\n{indent}last{mark}\n"
        elif form == "flow":
            text = f"[{self.pick(WORDS)}, {{a: {self.pick(NUMBERS)}}},{self.pick(['', ' a: b'])}]\n"
        else:
            text = self.pick(self.pick([NUMBERS, WORDS, SCALARS])) + "\n"
        if anchor:
            self.anchors.append(anchor)
            self.maps += [anchor] * (form == "map")
        return f"&{anchor} {text}" if anchor else text


def ours(path):
    """Each object's spec, or None if the file is refused."""
    try:
        return [manifest.object["spec"] for manifest in read_manifests(path)]
    except kubeling.ManifestError:
        return None


def theirs(kubectl, folder):
    """The same from kubectl, for each file in the folder by its stem. One call reads them all."""
    done = kubectl.attempt("annotate", "--local", "-f", folder, "x-", "-o", "json")
    found = {path.stem: [] for path in folder.iterdir()}
    for text in re.findall(r"^\{$.*?^\}$", done.stdout, re.MULTILINE | re.DOTALL):
        obj = json.loads(text)
        found[obj["metadata"]["name"]].append(obj["spec"])
    return found | dict.fromkeys(re.findall(rf"{re.escape(str(folder))}.(\w+)\.yaml", done.stderr))


def exactly(value):
    """Text that tells 1 from 1.0 and from true."""
    return json.dumps(value, sort_keys=True)
