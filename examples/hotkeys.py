"""A heat map of map keys: emu run -t examples/hotkeys.py:top=5 PROGRAM --pcap CAPTURE"""

from collections import Counter, defaultdict

from emu import Arg, IPoint, Tool, paragraphs, top_table

KEYED = ("bpf_map_lookup_elem", "bpf_map_update_elem", "bpf_map_delete_elem")
WIDEST_BAR = 20


class HotKeys(Tool):
    """Count how often each key of each map is used.

    top: how many keys to show for each map
    """

    def __init__(self, top: int = 10):
        self.top, self.maps, self.uses = top, {}, defaultdict(Counter)

    def on_ins(self, ins):
        if ins.callee in KEYED:
            arguments = Arg.function_arg(0), Arg.function_arg(1)
            ins.insert_call(IPoint.BEFORE, self.use, Arg.CONTEXT, *arguments)

    def use(self, context, handle, key):
        if handle not in self.maps:
            self.maps[handle] = self.locate(handle).map
        self.uses[handle][context.read(key, self.maps[handle].key.size)] += 1

    def finish(self):
        return {
            info.name: [
                {"key": info.key.show(key), "uses": uses}
                for key, uses in self.uses[handle].most_common()
            ]
            for handle, info in self.maps.items()
        }

    def render(self, result):
        tables = []
        for name, keys in result.items():
            most = keys[0]["uses"]
            rows = ([k["uses"], "#" * -(-WIDEST_BAR * k["uses"] // most), k["key"]] for k in keys)
            tables.append(top_table(["uses", "", name], rows, self.top))
        return paragraphs(*tables)
