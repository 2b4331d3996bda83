"""Has Scrapy crawl each page once in a window, and lose none if the crawler crashes.

In settings.py:

    DUPEFILTER_CLASS = "scrapy_dupefilter.ClaimingDupeFilter"
    SPIDER_MIDDLEWARES = {"scrapy_dupefilter.MarkCrawled": 10}
    RECRAWL_AFTER = "7d"
"""

import logging
import os
import socket
from collections.abc import Iterable, Iterator
from typing import Self

import requests
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter
from scrapy.http import Response

FILTERS = os.environ.get("BLOOMGAUGE_SERVER", "http://127.0.0.1:9470") + "/v1/filters"

http = requests.Session()


def key_of(crawler: Crawler, request: Request) -> str:
    return str(crawler.request_fingerprinter.fingerprint(request).hex())


class ClaimingDupeFilter(BaseDupeFilter):  # type: ignore[misc]
    """Lets a request through unless its page was crawled lately, or another crawler has it."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.url = f"{FILTERS}/{crawler.spidercls.name}"
        # The same after a restart, so that the crawler gets its own claims back at once.
        self.holder = crawler.settings.get("CRAWLER_ID", socket.gethostname())
        self.asked: set[str] = set()  # A second claim by one holder would be granted again.

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def open(self) -> None:
        window = self.crawler.settings.get("RECRAWL_AFTER", "7d")
        http.put(self.url, json={"window": window}, timeout=10).raise_for_status()

    def request_seen(self, request: Request) -> bool:
        key = key_of(self.crawler, request)
        if key in self.asked:
            return True
        self.asked.add(key)
        try:
            reply = http.post(f"{self.url}/claim", json={"keys": [key]}, timeout=10,
                              params={"holder": self.holder, "lease": "1h"})
            reply.raise_for_status()
        except requests.RequestException as error:
            logging.warning("Crawling %s, which may be a repeat: %s", request.url, error)
            return False
        return bool(reply.json()["results"][0]["result"] != "GRANTED")


class MarkCrawled:
    """Adds a page to the filter once a crash can no longer lose anything that it led to."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.url = f"{FILTERS}/{crawler.spidercls.name}"
        self.pages_with_links: list[str] = []
        crawler.signals.connect(self.spider_closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_spider_output(self, response: Response, result: Iterable[object],
                              spider: Spider) -> Iterator[object]:
        has_links = False
        for output in result:
            has_links |= isinstance(output, Request)
            yield output
        if response.status >= 400:
            return
        key = key_of(self.crawler, response.request)
        if has_links:  # A crash loses Scrapy's queue, and only this page leads to them again.
            self.pages_with_links.append(key)
        else:
            self.add([key])

    def spider_closed(self, reason: str) -> None:
        if reason == "finished":
            for start in range(0, len(self.pages_with_links), 10_000):
                self.add(self.pages_with_links[start:start + 10_000])

    def add(self, keys: list[str]) -> None:
        http.post(f"{self.url}/add", json={"keys": keys}, timeout=10).raise_for_status()
