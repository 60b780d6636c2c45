"""How a guest declares the options of its sessions and of `emu run`."""

from typing import Any, Literal, NamedTuple


class Option(NamedTuple):
    """`name` is the keyword, and with dashes the flag. Guests that share one must agree on it."""

    name: str
    help: str = ""  # with none, it is for the library alone
    # An input is a file that no output may replace. An output holds one entry point's run.
    value: Literal["text", "number", "flag", "input", "output", "folder"] = "text"
    metavar: str | None = None
    least: int = 1  # of a number
    repeats: bool = False
    is_setting: bool = False  # `Program.start` takes it; `Machine.run_job` takes the others
    is_stream: bool = False  # an input that may be `-` or a pipe, and so is read only once
    is_keyed: bool = False  # its file comes after a key, as in `0=a.npy`

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def paths(self, given: Any) -> list[Any]:
        """The files that a value of this option names."""
        values = given if isinstance(given, list | tuple) else [given] * (given is not None)
        return [str(value).split("=", 1)[-1] if self.is_keyed else value for value in values]


SEED = Option("seed", "Seed of the guest's random numbers.", "number", least=0, is_setting=True)
BUDGET = Option("max_instructions", "Budget for one invocation.", "number", is_setting=True)
REPEAT = Option("repeat", "Run each input N times.", "number")
# A guest that declares these is given the words after the file's name, and that name as typed.
ARGUMENTS, CALLED_AS = Option("args", repeats=True), Option("argv0")
# A guest that declares it is told that nobody will ask later for what its programs send.
READER = Option("reader")
