"""Run a query on an Arrow table in each database that gputree exports to."""

import csv
import glob
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from functools import partial

import pyarrow as pa
import pytest

from tests.support import unavailable

TABLE = 'the "rows"'
POSTGRES_TYPES = {
    "bool": "boolean",
    "int": "bigint",
    "float": "real",
    "double": "double precision",
    "date": "date",
    "timestamp": "timestamp",
    "time64": "time",
    "duration": "interval",
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def rows_of(table):
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def columns_of(cursor):
    rows = cursor.fetchall()
    return dict(zip((column[0] for column in cursor.description), zip(*rows, strict=True), strict=True))


@contextmanager
def in_duckdb(table):
    with pytest.importorskip("duckdb").connect() as connection:
        connection.register("given", table)
        connection.execute(f"CREATE TABLE {quoted(TABLE)} AS FROM given")
        yield lambda query: columns_of(connection.execute(query))


@contextmanager
def in_sqlite(table):
    columns = [
        pa.array([value and value.isoformat() for value in own.to_pylist()])
        if pa.types.is_temporal(own.type)
        else own
        for own in table.columns
    ]
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE {quoted(TABLE)} ({', '.join(map(quoted, table.column_names))})")
        insert = f"INSERT INTO {quoted(TABLE)} VALUES ({', '.join('?' * len(columns))})"
        connection.executemany(insert, rows_of(pa.table(columns, table.column_names)))
        yield lambda query: columns_of(connection.execute(query))


@contextmanager
def postgres_server():
    """A server of its own on a temporary folder, which listens only on a socket in there."""
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"))
    if not (control := shutil.which("pg_ctl", path=os.pathsep.join([*debian, os.environ["PATH"]]))):
        unavailable("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*arguments):
            command = [control, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("init", "-o", "--no-sync -U tester -A trust -E UTF8 --locale=C")
        run(
            "start",
            "-l",
            f"{folder}/log",
            "-o",
            f"-c listen_addresses= -c fsync=off -c port=5432 -k {folder}",
        )
        try:
            yield folder
        finally:
            run("stop", "-m", "immediate")


@contextmanager
def in_postgres(table, folder):
    def type_of(field):
        found = next(
            (own for start, own in POSTGRES_TYPES.items() if str(field.type).startswith(start)), "text"
        )
        return found + "tz" * bool(getattr(field.type, "tz", None))

    columns = ", ".join(f"{quoted(field.name)} {type_of(field)}" for field in table.schema)
    with pytest.importorskip("psycopg").connect(
        host=folder, port=5432, user="tester", dbname="postgres"
    ) as connection:
        connection.execute(f"SET timezone = 'Asia/Tokyo'; CREATE TEMP TABLE {quoted(TABLE)} ({columns})")
        with connection.cursor().copy(f"COPY {quoted(TABLE)} FROM STDIN") as copy:
            for row in rows_of(table):
                copy.write_row(row)
        yield partial(run_as_advised, connection)


def run_as_advised(connection, query):
    """With the server's default settings, but for those that the query's first lines ask for."""
    connection.execute("RESET jit")
    for setting in re.findall("^-- (SET .*);", query, re.MULTILINE):
        connection.execute(setting)
    return columns_of(connection.execute(query))


@contextmanager
def csv_in_duckdb(path):
    with pytest.importorskip("duckdb").connect() as connection:
        connection.execute(f"CREATE VIEW {quoted(TABLE)} AS FROM '{path}'")
        yield lambda query: columns_of(connection.execute(query))


def text_table(path, separator):
    """As SQLite's `.import` stores a file, and PostgreSQL's COPY into columns of text."""
    with open(path, newline="") as stream:
        names, *rows = csv.reader(stream, delimiter=separator)
    return pa.table(list(map(list, zip(*rows, strict=True))), names)
