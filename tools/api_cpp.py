"""Reads the declarations of C and C++ sources from their text, so that no compiler has a say."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

LITERAL = r""""(?:\\.|[^"\\])*"|(?<!\w)'(?:\\.|[^'\\])*'"""
COMMENT = re.compile(rf"({LITERAL})|//[^\n]*|/\*.*?\*/", re.DOTALL)
DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
TOKEN = re.compile(rf"\s*(?:{LITERAL}|operator[^\w\s(]+|[\w.']+|::|\S)")
DECORATION = re.compile(r"\[\[\w+\]\]|\bTB_API\b")
TEMPLATE = r"(?:template ?<.*> )?"
SCOPE = re.compile(
    rf"{TEMPLATE}(?:typedef )?(namespace|struct|class|union|enum|extern)\b(?: class)?"
    r"(?: alignas\(\w+\))? ?([\w:]*)[^(=]*"
)
DECLARES_NOTHING = re.compile(rf"{TEMPLATE}(friend )?(struct|class) [\w:]+|static_assert.*")
NOT_A_FIELD = re.compile(r"(static|using|friend|template|typedef)\b|[^={(]*\((?!\*)")
CLOSERS = {"(": ")", "{": "}", "[": "]"}


@dataclass
class Declaration:
    #: The namespaces and types around it.
    scope: tuple[str, ...]
    text: str
    #: Its place among the fields of a structure, or among the enumerators.
    position: int | None = None
    #: The body of a function, which is no part of its declaration.
    body: str = ""

    def __str__(self) -> str:
        place = "" if self.position is None else f" [{self.position}]"
        return f"{'::'.join(self.scope) or 'global'}{place}: {self.text}"


def squeezed(text: str) -> str:
    """The same wherever the formatter has broken its lines."""
    return re.sub(r"(?<=[(\[{<]) | (?=[)\]}])", "", " ".join(text.split()))


def uncommented(source: str) -> str:
    return COMMENT.sub(lambda found: found[1] or " ", source)


def macros(source: str) -> list[str]:
    lines = (squeezed(line.replace("\\\n", " ")) for line in DIRECTIVE.findall(uncommented(source)))
    return [line for line in lines if line.startswith("#define") and line.count(" ") > 1]


def declarations(source: str) -> list[Declaration]:
    """All but the private ones."""
    code = DECORATION.sub("", DIRECTIVE.sub("", uncommented(source)))
    return list(_members(iter(TOKEN.findall(code)), (), "namespace"))


def _bracketed(opener: str, tokens: Iterator[str]) -> str:
    """Reads on to the bracket that closes the opener."""
    text = opener
    for token in tokens:
        text += _bracketed(token, tokens) if token.strip() in CLOSERS else token
        if token.strip() == CLOSERS[opener.strip()]:
            return text
    raise ValueError(f"a bracket is never closed: {text[:60]}")


def _without_initialisers(head: str) -> str:
    return re.sub(r"(\)( noexcept)?) : .*", r"\1", head)


def _opens_a_body(head: str) -> bool:
    """A brace may also start the value of a variable, or of a member that a constructor sets."""
    is_function = re.search(r"operator|^[^=]*\(", re.sub(r"^template ?<[^(]*?> ", "", head))
    return bool(is_function) and (_without_initialisers(head) == head or head[-1] in ")}")


def _members(tokens: Iterator[str], scope: tuple[str, ...], kind: str) -> Iterator[Declaration]:
    """Reads on to the brace that ends a scope."""
    text, fields, is_public = "", 0, kind != "class"
    separators = ",}" if kind == "enum" else ";}"
    for token in tokens:
        word, head, found = token.strip(), squeezed(text), []
        if word == ":" and head in ("public", "protected", "private"):
            is_public = head == "public"
        elif word == "{" and (opened := SCOPE.fullmatch(head)):
            inner_kind, name = opened.groups()
            if name and inner_kind != "namespace":
                found.append(Declaration(scope, head))
            found += _members(tokens, (*scope, name) if name else scope, inner_kind)
        elif word == "{" and _opens_a_body(head):
            body = squeezed(_bracketed(token, tokens))
            found.append(Declaration(scope, _without_initialisers(head), body=body))
        elif word not in separators:
            text += _bracketed(token, tokens) if word in CLOSERS else token
            continue
        elif kind in ("struct", "class", "enum") and head and _is_field(head):
            found.append(Declaration(scope, head, fields))
            fields += 1
        elif re.search(r"\W", head) and not DECLARES_NOTHING.fullmatch(head):
            found.append(Declaration(scope, head))
        yield from found if is_public else ()
        text = ""
        if word == "}":
            return


def _is_field(head: str) -> bool:
    bare = re.sub(r"^alignas\(\w+\)", "", head)
    while (shorter := re.sub(r"<[^<>]*>", "", bare)) != bare:
        bare = shorter
    return "operator" not in head and not NOT_A_FIELD.match(bare)
