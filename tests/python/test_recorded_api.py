"""The tool that compares the public API with its record sees each kind of change, and no other."""

import importlib
from pathlib import Path

import pytest

HEADER = """
namespace outer {
/// Comments may hold { and ;.
struct Options {
  std::function<void()> on_ready{};
  int count = 1;
  bool copy = true;
};
enum class Kind : int { first, second };
class TB_API Thing : public Base {
  int before_;
 public:
  explicit Thing(int size) : size_{size}, other_(2) { start(); }
  [[nodiscard]] int open(std::string_view name, const Options& options = {}) const;
  std::span<int> part(std::optional<int> slot = {}) const;
  friend bool operator==(const Thing&, const Thing&) = default;
 private:
  void start();
};
inline constexpr Pair limit{1, 2};
}
"""


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    api = importlib.import_module("api")

    def run(old, new):
        assert old in HEADER
        sources = (HEADER, HEADER.replace(old, new))
        recorded, present = ({*map(str, api.api_cpp.declarations(each))} for each in sources)
        return "\n".join(api.complaints("cpp", recorded, present))

    return run


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("count = 1", "count = 2"),
        ("  int count", "  int earlier;\n  int count"),
        ("std::function<void()> on_ready{};", ""),
        ("first, second", "second, first"),
        ("options = {}", "options"),
        ("explicit Thing", "Thing"),
        (" : public Base", ""),
        ("operator==", "operator<"),
        ("{1, 2}", "{1, 3}"),
    ],
)
def test_a_change_is_a_break(compare, old, new):
    assert "breaks their users" in compare(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("copy = true;", "copy = true; int last;"),
        ("second", "second, third"),
        ("private", "public"),
        ("  std::span", "  std::span<int> other(std::optional<int> slot);\n  std::span"),
    ],
)
def test_an_addition_asks_to_be_recorded(compare, old, new):
    report = compare(old, new)
    assert "./dev api" in report
    assert "breaks" not in report


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Comments may", "They"),
        ("void start();", "void begin(int);"),
        ("before_", "earlier_"),
        ("{ start(); }", "{}"),
        ("other_(2)", "other_(3)"),
        ("open(std::string_view name, ", "open(\n    std::string_view name,\n    "),
    ],
)
def test_what_users_cannot_see_may_change(compare, old, new):
    assert not compare(old, new)
