"""Prints how often each word of a text occurs, or adds up such counts."""

import re
import sys
from collections import Counter
from pathlib import Path

step, *paths = sys.argv[1:]
counts: Counter[str] = Counter()
for path in paths:
    text = Path(path).read_text()
    if step == "count":
        counts.update(re.findall(r"\w+", text.lower()))
    else:
        counts.update({word: int(count) for word, count in map(str.split, text.splitlines())})
for word, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])):
    print(word, count)
