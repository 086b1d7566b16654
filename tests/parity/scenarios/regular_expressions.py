"""The dialect of a schema's `pattern`, and of CEL's `matches`, `find` and `findAll`."""

import json

from tests.parity.scenarios.crds import DEFINITIONS, define, definition, record_of, refusal, version, widget

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
# Many of these are well formed, in Go's dialect or in another.
# A script of two words, such as Old_Italic, is left out: Kubernetes takes it or not by the Go that it was built with.
SYNTAX = r"""
( ) (a)) [ [a [] []] [^] [^]] [a- [a-] [z-a] [a-\d] [\d-a] [a-b-c] [[:word:]] [[:foo:]] [[:alpha] [[:]] [:alpha:]
[\b] [\Q]
* a** a*? a*?? a*+ a{2}{3} a{2}* (*) a|* ^* \b+ (?i)* a(?i)* a*(?i)* {2} { a{ a{,2} a{01} a{1,0} a{1000} a{1001}
a{1001}? a{1,1001} a{1001,} a{99999999999} (a{100}){10} (a{100}){11} (a{100}){11}? ((a{100}){0}){11}
(a{500,}){3} (a*){1000}
(?) (?i) (?x) (?i-) (?-) (?-i) (?i-s-m) (?imsU:a) (?i (? (?=a) (?!a) (?<=a) (?<!a)b> (?#a) (?>a) (?|a) (?P=n) (?P< (?<
(?P<n>a) (?<n>a) (?P<n>a)(?P<n>b) (?P<>a) (?P<a-b>c) (?P<é>a) (?P<1>a) (?P<n (?'n'a)
\ a\ \1 \8 \12 \18 \0 \08 \777 \a \e \cA \C \Z \z \G \h \K \R \X \E \Q \Qa \Q\E* \_ \- \é \u0041 \< \N
\x \x4 \x4g \xgg \x41 \x{} \x{41} \x{000041} \x{10FFFF} \x{110000} \x{41 \x{4g} \x{D800} [\x{D700}-\x{D900}]
\p \pL \pX \p{ \p{L \p{} \p{Lu} \p{lu} \p{^Lu} \P{^Lu} \p{LC} \p{Cn} \p{Cs} \p{Any} \p{Greek} \p{greek} \p{Grek}
\p{Thai} \p{IsGreek} \p{Letter} \p{Alphabetic} \p{sc=Greek} \p{ASCII} \p{Han} \p{Nko} \p{Common} \p{Unknown}
\pL{1,1000} \p{Assigned} \p{Mark} \p{Uppercase_Letter} \p{digit} \p{Surrogate} \p{L&}
""".split()  # noqa: SIM905
TEXTS = ["", "a", "ab", "aab b", "Ab_1", "a\nb\n", "é-É", "\u212a\u017f", "\u03b1\u0663\v", "a&~]", "\U000e0080"]
SEARCHES = r"""
a* a*? a+? (?U)a+ (?U)a+? a|ab ab|a (|a)* (|a)+ (a*)* (a|b)*?b a{0} a{1,2} a{2,} . (?s). ^ $ (?m)^. (?m).$ \A.|.\z \b \B
\w+ \W \d \s \S+ (?i)é (?i)[ks] (?i)\w (?i)\W (?i)[^a] (?i:a)b a(?i)B|É [[:^alpha:]] [[:space:]] [[:punct:]]
[a&&~] [a~~b] []a] [^]a] [[a]] \pL+ \PL \p{Greek} \pN \pC (?i)\p{Lu} \Qa&\E? \101|\x61 ^[\pL\pN_-]{1,256}$
""".split()  # noqa: SIM905


def scenario_syntax(c):
    fields = {f"p{number:03}": {"type": "string", "pattern": source} for number, source in enumerate(SYNTAX)}
    c.see("refused", refusal(c.post(DEFINITIONS, definition(c, version(record_of(**fields))), dryRun="All")))


def scenario_what_matches(c):
    fields = {
        f"p{number:03}": {"type": "array", "items": {"type": "string", "pattern": source}}
        for number, source in enumerate(SEARCHES)
    }
    widgets = define(c, version(record_of(**fields)))
    for field, source in zip(fields, SEARCHES, strict=True):
        causes = c.post(widgets, widget(c, {field: TEXTS}), dryRun="All").body.get("details", {}).get("causes", [])
        c.see(source, {"refused texts": " ".join(sorted(cause["field"].partition("[")[2][:-1] for cause in causes))})


def scenario_what_is_found(c):
    def message(source):
        found = f"t.findAll({json.dumps(source)}).map(m, '<' + m + '>').join('')"
        return f"'found ' + {json.dumps(TEXTS, ensure_ascii=False)}.map(t, {found}).join('|').replace('\\n', 'N')"

    def found_by(number):
        reply = c.post(c.path("v1", "configmaps"), {"metadata": {"name": f"n{number}"}}, dryRun="All")
        return reply.body.get("message", "").partition("denied request: ")[2]

    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    scope = {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": c.ns}}}
    validations = [
        {"expression": f"object.metadata.name != 'n{number}'", "messageExpression": message(source)}
        for number, source in enumerate(SEARCHES)
    ]
    for plural, spec in (
        ("validatingadmissionpolicies", {"matchConstraints": scope, "validations": validations}),
        ("validatingadmissionpolicybindings", {"policyName": c.ns, "validationActions": ["Deny"]}),
    ):
        c.later_delete(f"{ADMISSION}/{plural}/{c.ns}")
        c.create(f"{ADMISSION}/{plural}", {"metadata": {"name": c.ns}, "spec": spec})
    for number, source in enumerate(SEARCHES):
        c.see(source, c.until(lambda: found_by(number)))
