"""Google Cloud, as the person who runs the command may see it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import cached_property
from typing import Any

from grpc import StatusCode

from headwater.cli.diagnosis.once import Once
from headwater.gcp.channel import Channel
from headwater.gcp.credentials import Credentials
from headwater.gcp.errors import GoogleError
from headwater.gcp.iam import account_policies
from headwater.gcp.inventory import Inventory
from headwater.gcp.pubsub import PubSub
lazy from headwater.gcp.logging import Sinks
lazy from headwater.gcp.rights import Rights
lazy from headwater.gcp.scheduler import Jobs
lazy from headwater.gcp.storage import Notification, Storage

_HOPELESS = StatusCode.UNAUTHENTICATED, StatusCode.DEADLINE_EXCEEDED


class Google:
    """A client whose library takes long to import is made when it is first used."""

    def __init__(self, closers: AsyncExitStack) -> None:
        self._closers, self._credentials = closers, Credentials()
        self.pubsub = PubSub(closers.push_async_exit(Channel("pubsub", self._credentials)))
        self.accounts = account_policies(closers.push_async_exit(Channel("iam", self._credentials)))
        self.in_bulk = False
        """Whether a listing costs less than a read of each resource."""
        self.troubleshooter_refusal: GoogleError | None = None
        self._once = Once()
        self._failure: GoogleError | None = None

    @cached_property
    def rights(self) -> Rights:
        return self._closers.enter_context(closing(Rights(self._credentials)))

    @cached_property
    def storage(self) -> Storage:
        return self._closers.enter_context(closing(Storage(self._credentials)))

    @cached_property
    def jobs(self) -> Jobs:
        self._closers.push_async_exit((jobs := Jobs(self._credentials)).api)
        return jobs

    @cached_property
    def sinks(self) -> Sinks:
        self._closers.push_async_exit((sinks := Sinks(self._credentials)).api)
        return sinks

    async def ask[T](self, question: Callable[..., Awaitable[T]], *arguments: Hashable) -> T:
        """Each is put once, and none after a failure that every one would have to wait for."""
        if self._failure:
            raise self._failure.with_traceback(None)
        try:
            return await self._once(question, *arguments)
        except GoogleError as error:
            if error.code in _HOPELESS:
                self._failure = error
            raise

    async def look[T](self, inventory: Inventory[T], name: str) -> T | None:
        return await self.ask(inventory.find if self.in_bulk else inventory.read, name)

    async def notifications(self, bucket: str) -> list[Notification]:
        async with self.storage.holding(bucket):
            return await self.storage.notifications(bucket)

    async def policy(self, resource: str) -> Any:
        """The IAM policy of a project, bucket, service account, topic or subscription."""
        match resource.split("/")[-2:]:
            case "projects", project:
                return await self.ask(self.rights.project_policy, project)
            case "buckets", bucket:
                return await self.ask(self.storage.policy, bucket)
            case "serviceAccounts", _:
                return await self.ask(self.accounts.of, resource)
        return await self.ask(self.pubsub.policies.of, resource)


@asynccontextmanager
async def google() -> AsyncIterator[Google]:
    async with AsyncExitStack() as closers:
        yield Google(closers)
