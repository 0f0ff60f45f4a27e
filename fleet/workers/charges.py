"""Charges a worker for the calls that the gateway has metered, and for what its harness reports.

The gateway's counts are the source wherever it has seen the calls. The harness's report of the same calls then only
supplies a cost, for a model that neither the config nor the catalogue has a price for.
"""

from __future__ import annotations

import operator
import re
import time

from fleet.config.keys import Config
from fleet.metering import prices
from fleet.metering.allowances import likely_cost
from fleet.metering.calls import CallRecord, ModelUse, Tokens, tokens_of
from fleet.metering.prices import Rates
from fleet.model.metering import UnpricedCall
from fleet.model.states import Delivery
from fleet.model.usage import Usage
from fleet.model.worker import Worker
from fleet.store.database import Store
from fleet.store.spending import Labels
from fleet.wire_types import Used
from fleet.workers import budgets, job_budgets
from fleet.workers.authorization import controllers_of
from fleet.workers.records import Records

# The worker's record is rewritten at every event, so older calls are merged, and older names are dropped.
_SEPARATE_UNPRICED_CALLS = 50
_KEPT_MODELS = 50
_MAY_BE_INEXACT = "--max-cost may not be exact"
# A harness and a provider may name one model differently: with a provider, a date or a context size such as `[1m]`.
_NAME_DECORATIONS = re.compile(r".*/|[-@]\d{4}-?\d\d-?\d\d|\[.*\]")


class Charges:
    """Adds usage to one worker, its controllers, its open turn and the fleet's table of spending.

    The caller is changing the worker's record.
    """

    def __init__(self, records: Records, worker: Worker, config: Config) -> None:
        self._records = records
        self._store = records.store
        self._worker = worker
        self._metering = worker.metering
        self._config = config

    def add_call(self, call: CallRecord, cost: float | None) -> None:
        """Charge for a call that the gateway has metered. `cost` is None unless its price is known already."""
        metering, tokens, model = self._metering, tokens_of(call), call["model"]
        used = usage_of(tokens, cost, is_estimate=call["isEstimate"])
        row = self._store.spending.add(labels_of(self._store, self._worker, model), used, at=call["at"])
        self._add(used, at=call["at"])
        metering.unreported_tokens += 0 if call["isEstimate"] else tokens.total
        metering.has_calls = True
        if cost is not None:
            _remember(metering.priced_models, model)
            self._drop_price_warnings(model)
            return
        unpriced = UnpricedCall(
            rows=[row], model=model, tokens=tokens, at=call["at"], is_self_hosted=prices.is_self_hosted(call)
        )
        metering.unpriced_calls = _with_call(metering.unpriced_calls, unpriced)
        if self._worker.launch.capabilities.usage != "cost" or not self._store.open_messages(self._worker.spawn_id):
            self.price_remaining_calls()  # No report is coming for the call.

    def add_report(self, report: Used, listed_rates: Rates | None) -> None:
        """Charge for what a harness reports, unless the gateway has already counted those calls."""
        use = use_of(report.get("model") or model_of(self._worker))
        tokens = Tokens(
            input=report["inputTokens"],
            output=report["outputTokens"],
            cache_read=report["cachedTokens"],
            cache_write=report.get("cacheWriteTokens", 0),
        )
        if self._gateway_has_counted(report, tokens):
            self._metering.unreported_tokens = max(0, self._metering.unreported_tokens - tokens.total)
            self._price_reported_calls(report, use["model"], tokens)
        elif tokens.total or report["costUsd"]:
            rates = prices.configured_rates(use, configured_prices(self._config))
            cost = report["costUsd"]
            if rates is None and cost is None:
                rates = listed_rates
            used = usage_of(tokens, cost if rates is None else prices.cost_of(tokens, rates))
            # The server is unknown here, so only a model that cannot be self-hosted is taken to cost something.
            if used.cost_usd is None and prices.closed_model(use["model"]):
                used.assumed_cost_usd = prices.assumed_cost(tokens)
            self._store.spending.add(labels_of(self._store, self._worker, use["model"]), used, at=use["at"])
            self._add(used, at=use["at"])
            if used.cost_usd is None:
                self._warn_of_unknown_price(use["model"], is_assumed=used.assumed_cost_usd > 0)
            else:
                self._drop_price_warnings(use["model"])

    def price_remaining_calls(self) -> None:
        """Price the calls that the harness has not reported, such as a script's, at its latest rate for each model."""
        calls, self._metering.unpriced_calls = self._metering.unpriced_calls, []
        for call in calls:
            self._settle(call)

    def end_turn(self) -> None:
        """Close the accounts of a turn or a run, after which the harness reports nothing more about its calls."""
        self.price_remaining_calls()
        self._metering.unreported_tokens = 0

    def check_has_price(self, listed_rates: Rates | None) -> None:
        """Warn at a worker's start if it has a cost budget, and nothing that is known yet can price its model.

        The server is not known until the first call, so a price that the config sets for any server may still apply.
        """
        launch, use = self._worker.launch, use_of(model_of(self._worker))
        may_be_configured = any("/" in key for key in self._config.prices)
        is_configured = prices.configured_rates(use, configured_prices(self._config)) is not None
        if needs_listed_price(self._worker) and listed_rates is None and not is_configured and not may_be_configured:
            problem = (
                f"{launch.title} reports no cost, and {use['model']} has no known price unless its provider has one"
            )
            self._records.history.warn(self._worker, f"{_MAY_BE_INEXACT}: {problem}. {budgets.SET_A_PRICE}")

    def _gateway_has_counted(self, report: Used, tokens: Tokens) -> bool:
        """Return whether a report is of calls that went through the gateway.

        One run may use the gateway for one provider and not for another. If a report's provider is not known, as for
        a tool's own call, the report is taken to be of the gateway's calls when about as many tokens are unreported.
        """
        worker, metering = self._worker, self._metering
        provider: str | None = ""
        if worker.account:  # The harness has several providers, and puts the provider before a model's name.
            is_main_agent = not report.get("subagentCalls")
            model = report.get("model") or (model_of(worker) if is_main_agent else "")
            provider = model.partition("/")[0] or None
        if provider in metering.served_providers:
            return metering.served_providers[provider] and metering.has_calls
        return 0 < tokens.total <= 2 * metering.unreported_tokens

    def _price_reported_calls(self, report: Used, model: str, tokens: Tokens) -> None:
        """Give the cost in a harness's report to the unpriced calls that the report covers."""
        metering, cost = self._metering, report["costUsd"]
        calls = [call for call in metering.unpriced_calls if _bare_name(call.model) == _bare_name(model)]
        if not calls and _bare_name(model) not in metering.priced_models:
            calls = metering.unpriced_calls  # The server answers under another name than the harness asks for.
        # Some agents report a cost without its tokens, which is then for all the calls since their last report.
        covered = list(calls) if cost and not tokens.total else _covered_by(tokens, calls)
        weight = prices.weight_of(tokens) or sum(prices.weight_of(call.tokens) for call in covered)
        for call in covered:
            metering.unpriced_calls.remove(call)
            if cost and weight and not (call.is_self_hosted and report.get("assumesVendor")):
                metering.reported_rates[call.model] = cost / weight
            self._settle(call)

    def _settle(self, call: UnpricedCall) -> None:
        """Price a call at the harness's latest rate for its model. Without a rate, only the budgets are charged."""
        rate = self._metering.reported_rates.get(call.model)
        cost = likely_cost(call.tokens, rate, is_self_hosted=call.is_self_hosted)
        if rate is None:
            self._store.spending.set_assumed_cost(call.rows, cost)
            self._add(Usage(assumed_cost_usd=cost), at=call.at)
            self._warn_of_unknown_price(call.model, is_assumed=not call.is_self_hosted)
        else:
            self._store.spending.set_cost(call.rows, cost)
            self._add(Usage(cost_usd=cost, unpriced_tokens=-call.tokens.total), at=call.at)

    def _add(self, used: Usage, *, at: float) -> None:
        worker = self._worker
        if worker.ended_at is not None:
            self._store.spending.of_ended_jobs.clear()
        worker.conversation.usage += used
        budgets.charge(self._records, worker, used)
        # A call from before a message was offered is no part of that message's turn.
        messages = [
            message
            for message in self._store.open_messages(worker.spawn_id)
            if message.is_unprompted or message.offered_at <= at
        ]
        seen = [message for message in messages if message.state is Delivery.SEEN]
        # A harness may compact the conversation before it shows the model a new message.
        for message in seen or [message for message in messages if message.state is Delivery.OFFERED]:
            message.usage += used
            self._store.save_message(message)

    def _drop_price_warnings(self, model: str) -> None:
        """Remove the warnings that ask for a model's price from the worker's record, now that the model has one."""
        names_model = re.compile(rf" {re.escape(model)}[ ,].*{re.escape(budgets.SET_A_PRICE)}")
        self._worker.warnings = [warning for warning in self._worker.warnings if not names_model.search(warning)]

    def _warn_of_unknown_price(self, model: str, *, is_assumed: bool) -> None:
        # This warning replaces the less certain one from the worker's start.
        self._worker.warnings = [each for each in self._worker.warnings if not each.startswith(_MAY_BE_INEXACT)]
        problem = f"does not count the calls to {model}, because its price is unknown"
        if is_assumed:
            problem = f"assumes $5 for a million input tokens and $25 for output, because {model} has no known price"
        has_daily_cost = self._config.daily_budget.cost is not None
        budgets.warn_cost_budgets(self._records, self._worker, problem, has_daily_cost=has_daily_cost)


def model_of(worker: Worker) -> str:
    """Return the model that a worker's harness says it uses, or else the harness's name."""
    return worker.active_model or worker.launch.model or worker.launch.harness


def needs_listed_price(worker: Worker) -> bool:
    """Return whether a worker has a cost budget that only the config or the catalogue can supply prices for."""
    return bool(worker.launch.budget.cost) and worker.launch.capabilities.usage != "cost"


def use_of(model: str) -> ModelUse:
    """Return the use of a model that a harness has named. A harness does not say which server it calls."""
    return {
        "model": model,
        "requestedModel": model.partition("/")[2],  # Some harnesses put the provider before the name.
        "provider": "",
        "url": "",
        "isLocal": False,
        "variant": {},
        "at": time.time(),
    }


def usage_of(tokens: Tokens, cost: float | None, *, is_estimate: bool = False) -> Usage:
    """Return the usage of one call."""
    return Usage(
        input_tokens=tokens.input,
        cached_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
        cost_usd=cost,
        estimated_tokens=tokens.total if is_estimate else 0,
    )


def configured_prices(config: Config) -> dict[str, Rates]:
    """Return the config's prices as rates for one token."""
    return {
        key: {kind: [(0, dollars / 10**6)] for kind, dollars in price if dollars is not None}
        for key, price in config.prices.items()
    }


def labels_of(store: Store, worker: Worker, model: str) -> Labels:
    """Return the labels of a worker's usage. A worker below a controller shares that controller's job and task."""
    launch = worker.launch
    team = [worker, *controllers_of(store, worker)]
    job_id = next((member.launch.job for member in team if member.launch.job), "")
    jobs = job_budgets.with_ancestors(store, store.jobs.get(job_id))
    task = next((job.params["board_task"] for job in jobs if job.params.get("board_task")), None)
    return Labels(
        worker=worker.id,
        role=launch.role or "",
        harness=launch.harness,
        model=model,
        project=launch.repository,
        task=task or _claimed_task(store, team),
        job=job_id,
    )


def _claimed_task(store: Store, team: list[Worker]) -> str:
    """Return the id of the task that the first of these workers to have claimed one is working on, or ""."""
    return next(filter(None, (store.spending.task_of(member.spawn_id) for member in team)), "")


def _with_call(calls: list[UnpricedCall], new: UnpricedCall) -> list[UnpricedCall]:
    """Return the waiting calls with a new one. Once there are many, the two oldest of its model become one entry."""
    same_model = [call for call in calls if (call.model, call.is_self_hosted) == (new.model, new.is_self_hosted)]
    if len(same_model) >= _SEPARATE_UNPRICED_CALLS:
        oldest, second = same_model[:2]
        oldest.rows += second.rows
        oldest.tokens = Tokens(*map(operator.add, oldest.tokens, second.tokens))
        calls = [call for call in calls if call is not second]
    return [*calls, new]


def _covered_by(reported: Tokens, calls: list[UnpricedCall]) -> list[UnpricedCall]:
    """Return the call that has just the reported tokens, or else the oldest calls that add up to about as many."""
    same_size = [call for call in calls if call.tokens.total == reported.total]
    if same_size:
        return same_size[:1]
    covered, left = [], reported.total
    for call in calls:
        if left < call.tokens.total / 2:
            break
        covered.append(call)
        left -= call.tokens.total
    return covered


def _bare_name(model: str) -> str:
    return _NAME_DECORATIONS.sub("", model.lower())


def _remember(names: list[str], model: str) -> None:
    if _bare_name(model) not in names:
        names[:] = [*names, _bare_name(model)][-_KEPT_MODELS:]
