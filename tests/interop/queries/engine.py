"""DuckDB in a process of its own, so that a crash or a hang is reported with its query."""

import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor

import haybarn
from conftest import open_duckdb

WATCHDOG_SECONDS = 120


class EngineLostError(Exception):
    """DuckDB crashed or hung, and its process is gone."""


class Engine:
    def __init__(self, extensions, environment):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, extensions, environment), daemon=True)
        self.process.start()
        theirs.close()

    def send(self, statements, settings=(), watch=None):
        """Starts the statements on a new connection.

        With the query `watch`, an earlier answer says whether that gave a row before they ended.
        """
        self.pipe.send((settings, statements, watch))

    def is_done(self, seconds=0):
        """Waits for at most this long, and says whether the statements have ended."""
        return self.pipe.poll(seconds)

    def receive(self):
        """For each statement, its rows or the text of its error."""
        if not self.is_done(WATCHDOG_SECONDS):
            self.close()
            raise EngineLostError(f"DuckDB hung for {WATCHDOG_SECONDS} s")
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            raise EngineLostError(f"DuckDB crashed, with the exit code {self.process.exitcode}") from None

    def run(self, statements, settings=()):
        self.send(statements, settings)
        return self.receive()

    def rows(self, sql):
        """The rows of a statement that must succeed."""
        [outcome] = self.run([sql])
        if isinstance(outcome, str):
            raise RuntimeError(f"{sql}: {outcome}")
        return outcome

    def is_usable(self):
        try:
            return self.process.is_alive() and not isinstance(self.run(["SELECT 1"])[0], str)
        except EngineLostError:
            return False

    def close(self):
        self.process.kill()
        self.process.join()


def serve(pipe, extensions, environment):
    os.environ.update(environment)
    database = open_duckdb(*extensions)
    with ThreadPoolExecutor(1) as pool:
        while True:
            settings, statements, watch = pipe.recv()
            running = pool.submit(outcomes, database, settings, statements)
            if watch:
                while not (seen := bool(database.execute(watch).fetchall())) and not running.done():
                    time.sleep(0.002)
                pipe.send(seen)
            pipe.send(running.result())


def outcomes(database, settings, statements):
    with database.cursor() as connection:
        connection.execute("; ".join(["SET enable_progress_bar = false", *settings]))
        return [outcome(connection, statement) for statement in statements]


def outcome(connection, statement):
    try:
        return connection.execute(statement).to_arrow_table()
    # An error that comes after the first rows is raised by Arrow.
    except (haybarn.Error, OSError) as error:
        return str(error)
