"""Builds each service once, with the parts that it needs."""

from __future__ import annotations

from fleet.jobs.engine import JobEngine
from fleet.services.access import Access
from fleet.services.adoption import AdoptionService
from fleet.services.artifacts import ArtifactService
from fleet.services.best_of import BestOfService
from fleet.services.board_sync import BoardSyncService
from fleet.services.boss import BossService
from fleet.services.dashboard import DashboardService
from fleet.services.drains import DrainService
from fleet.services.events import EventService
from fleet.services.feed import FeedService
from fleet.services.forking import ForkService
from fleet.services.grants import GrantDecisions, GrantService
from fleet.services.heavy_queue import HeavyQueueService
from fleet.services.host_drains import HostDrainService
from fleet.services.hosts import HostService
from fleet.services.inbox import InboxService
from fleet.services.intercom import IntercomService
from fleet.services.issues import IssueService
from fleet.services.job_tracker import JobTracker
from fleet.services.landing import LandingService
from fleet.services.lifetime import LifetimeService
from fleet.services.local_commands import LocalCommands
from fleet.services.memory import MemoryService
from fleet.services.messaging import MessageSender, MessagingService
from fleet.services.metrics import MetricsService
from fleet.services.pipelines import PipelineService
from fleet.services.probe import ProbeService
from fleet.services.questions import QuestionService
from fleet.services.report.service import ReportService
from fleet.services.request_handling import RequestService
from fleet.services.retention import RetentionService
from fleet.services.review import ReviewService
from fleet.services.review_comments import ReviewCommentService
from fleet.services.running import RunCommandService
from fleet.services.schedules import ScheduleService
from fleet.services.spawning import SpawningService
from fleet.services.status import StatusService
from fleet.services.stopping import StoppingService
from fleet.services.task_completion import TaskCompletionService
from fleet.services.tasks import TaskService
from fleet.services.terminals import TerminalService
from fleet.services.transcripts import TranscriptService
from fleet.services.usage import UsageService
from fleet.services.waiting import WaitingService
from fleet.services.worker_events import WorkerEventService
from fleet.supervisor.timers import Timers
from fleet.workers.core import Core


class Services:
    """Holds the daemon's services. A front end does everything through these."""

    def __init__(self, core: Core, engine: JobEngine, timers: Timers) -> None:
        access = Access(core.records, core.paths)
        self.requests = RequestService(core)

        # Workers.
        self.spawning = SpawningService(core, access, timers)
        self.transcripts = TranscriptService(core.records, access)
        self.worker_events = WorkerEventService(core.records, access)
        self.running = RunCommandService(core, access, spawning=self.spawning, transcripts=self.transcripts)
        self.forking = ForkService(core, access, spawning=self.spawning, timers=timers)
        self.stopping = StoppingService(core, access, engine=engine)
        self.lifetime = LifetimeService(core, access)
        grant_decisions = GrantDecisions(core)
        self.grants = GrantService(core, access, grant_decisions)
        self.status = StatusService(core, access)
        self.feed = FeedService(core, access)
        self.terminals = TerminalService(core, access)
        self.usage = UsageService(core)
        self.metrics = MetricsService(core)
        self.events = EventService(core.records, access)

        # Messages.
        sender = MessageSender(core, access)
        self.messaging = MessagingService(core, access, sender)
        self.waiting = WaitingService(core, access)
        self.questions = QuestionService(core.records, access, core.messaging, grants=grant_decisions)
        self.intercom = IntercomService(
            core.records, access, messaging=core.messaging, sender=sender, questions=self.questions
        )
        self.inbox = InboxService(core.records, access, messaging=core.messaging, status=self.status)
        self.adoption = AdoptionService(core.records, access, paths=core.paths, config_cache=core.config_cache)

        # Workspaces and what they leave behind.
        self.review = ReviewService(core, access)
        self.landing = LandingService(core, engine, access)
        self.retention = RetentionService(core, access)

        # Teams.
        tracker = JobTracker(core.records, engine, access)
        self.tasks = TaskService(core, engine, access)
        self.issues = IssueService(core, access, self.spawning)
        self.task_completion = TaskCompletionService(core, access, self.landing)
        self.drains = DrainService(core, engine, access=access, tracker=tracker, timers=timers)
        self.pipelines = PipelineService(core, engine, access=access, tracker=tracker, timers=timers)
        self.best_of = BestOfService(core, engine, tracker=tracker, timers=timers)
        self.boss = BossService(core, engine, access=access, tracker=tracker, timers=timers)
        self.reports = ReportService(core, access)
        self.schedules = ScheduleService(core, engine, access=access, timers=timers)

        # What workers share.
        self.artifacts = ArtifactService(core, access)
        self.heavy_queue = HeavyQueueService(core)
        self.board_sync = BoardSyncService(engine, access)
        self.memory = MemoryService(core.records, access, core.paths)

        # The web pages.
        self.dashboard = DashboardService(core, access, tracker)
        self.review_comments = ReviewCommentService(
            core.records, access, messaging=self.messaging, spawning=self.spawning
        )

        # Routing, roles and the host.
        self.local_commands = LocalCommands(core, access)
        self.hosts = HostService(core)
        self.host_drains = HostDrainService(core)
        self.probes = ProbeService(core, access)
