from fleet.model.launch import Budget
from fleet.model.states import State
from fleet.model.usage import Usage
from fleet.reconcile import budgets
from tests.support.records import LAUNCH, a_worker


def holder(budget, **fields):
    return a_worker(State.WORKING, launch=LAUNCH.model_copy(update={"budget": budget}), **fields)


def test_a_budget_counts_the_workers_below_its_holder():
    budget, own = Budget(tokens=100), Usage(input_tokens=50, output_tokens=10)
    assert budgets.exhaustion_of(holder(budget, spent=own)) is None
    exhaustion = budgets.exhaustion_of(holder(budget, spent=own, spent_by_children=Usage(output_tokens=40)))
    assert exhaustion == ("--max-tokens 100", False)


def test_the_last_turn_may_be_finished_but_no_other_begun():
    worker = holder(Budget(turns=3), turns=3)
    exhaustion = budgets.exhaustion_of(worker)
    assert not exhaustion.stops_active_worker(worker, has_open_messages=True)
    assert exhaustion.stops_active_worker(worker, has_open_messages=False)
    assert exhaustion.stops_active_worker(worker.model_copy(update={"expects_turn": True}), has_open_messages=True)
    assert exhaustion.stops_other_workers(took_a_turn=True)
    assert not exhaustion.stops_other_workers(took_a_turn=False)
    assert not budgets.exhaustion_of(holder(Budget(turns=3), turns=4)).is_last_turn


def test_a_child_gets_at_most_what_is_left_and_never_an_unlimited_budget():
    controller = holder(Budget(turns=10, tokens=100), turns=4, spent=Usage(output_tokens=150))
    assert budgets.for_child(Budget(cost=2, turns=9), controller) == Budget(cost=2, turns=6, tokens=1)
    assert budgets.for_child(Budget(turns=2), controller).turns == 2
