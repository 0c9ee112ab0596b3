"""A generator as a source: the next five readings of a made-up sensor."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path


def readings(start: int) -> Iterator[dict[str, float]]:
    for number in range(start, start + 5):
        yield {"number": number, "celsius": round(20 + math.sin(number), 2)}


state = Path(os.environ["FRESHET_STATE"])
for reading in readings(json.loads(state.read_text()).get("next", 0)):
    print(json.dumps(reading))
    state.write_text(json.dumps({"next": reading["number"] + 1}))
