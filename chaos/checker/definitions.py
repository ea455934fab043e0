"""Reads jobs from their chunk files."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from chaos.checker.books import Gate, Job


class Definitions:
    def __init__(self, read_job_file: Callable[[str], bytes]) -> None:
        self.batch_firsts: dict[str, int] = {}
        self._read = read_job_file
        self._chunk = lru_cache(4)(self._load)

    def ids(self, name: str, first: int) -> range:
        return range(first, first + len(self._chunk(name)[0]["commands"]))

    def job(self, name: str, first: int, job: int) -> Job:
        (chunk, gates), at = self._chunk(name), job - first
        job_name = (chunk.get("names") and chunk["names"][at]) or str(job + 1)
        needs = chunk["needs"][chunk["needs_index"][at] if chunk.get("needs_index") else 0]
        own = [gates[index] for index in chunk["gate_indexes"][at]] if chunk.get("gate_indexes") else []
        contexts = chunk.get("contexts") or [{}]
        context = contexts[chunk["context_index"][at] if chunk.get("context_index") else 0]
        return Job(job, job_name, chunk["commands"][at], needs, own, "calls" in context, name)

    def _load(self, name: str) -> tuple[dict[str, Any], list[Gate]]:
        chunk, batch = json.loads(self._read(name)), name.partition("/")[0]
        return chunk, [self._gate(gate, batch) for gate in chunk.get("gates", ())]

    def _gate(self, gate: dict[str, Any], batch: str) -> Gate:
        if gate.get("shared") is not None:
            gate = json.loads(self._read(f"{batch}/batch.json"))["gates"][gate["shared"]]
        shift = self.batch_firsts[batch]
        own = ((start + shift, stop + shift) for start, stop in gate.get("own", ()))
        return Gate((*map(tuple, gate.get("earlier", ())), *own), gate.get("any_outcome", False))
