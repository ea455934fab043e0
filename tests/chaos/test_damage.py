"""A sample of the sweep that damages each file of a real workflow."""

from chaos.damage import NO_EFFECT, SALVAGED, run_damage


def test_a_damaged_file_has_no_effect_or_is_salvaged():
    outcomes = run_damage(lambda *_: None, every=19)
    assert [outcome.story() for outcome in outcomes if outcome.violations] == []
    assert {outcome.note for outcome in outcomes} == {NO_EFFECT, SALVAGED}
