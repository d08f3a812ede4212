"""The daemon's parts in one process, on a simulated clock."""

import time

import msgspec

from ridgewatch.config import Config
from ridgewatch.processor import Processor
from ridgewatch.store import registry
from ridgewatch.store.database import Database
from ridgewatch.store.inbox import Inbox, Post
from ridgewatch.store.reader import Reader


class Node:
    """A replica without its web server and its clock."""

    def __init__(self, url, config, name):
        self.config = Config.model_validate(config)
        self.database = Database(url)
        self.ids = registry.register(self.database, self.config)
        self.inbox = Inbox(self.database, self.config, self.ids)
        self.processor = Processor(self.database, self.config, self.ids, name)
        self.reader = Reader(self.database, self.config, self.ids)
        self.now = time.time()

    def close(self):
        self.database.close()

    def post(self, events, key=None, monitor="llm"):
        return Post({monitor: self.inbox.readers[monitor].decode(msgspec.json.encode(events))}, key)

    def send(self, events, key=None):
        self.inbox.append([self.post(events, key)], self.now)

    def work(self):
        """Empty the inbox, let a minute go by, and return the status of `llm`."""
        for _ in range(2):
            while self.processor.step(self.now):
                pass
            self.now += 61
        self.reader.refresh()
        return self.reader.status().monitors["llm"]
