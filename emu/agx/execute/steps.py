"""What a trace saves of a shader's runs."""

from emu.instrument.steps import Step


class ShaderStep(Step):
    entry_point: str

    @property
    def invocations(self) -> int:
        return 1


class WalkStep(ShaderStep, do="walk"):
    pass


class DispatchStep(ShaderStep, do="dispatch"):
    grid: list[int]
    threadgroup: list[int]
    slots: list[int]
    contents: list[bytes | memoryview]  # a view where nothing is recorded
    uniforms: dict[str, int]
    entry: int | None
