"""Agno's AgentOS with one agent that keeps its history in SQLite. Runs in Agno's own environment."""

import argparse
from pathlib import Path

import uvicorn
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--folder", type=Path, required=True, help="holds system.txt and the database")
    parser.add_argument("--provider", required=True)
    parser.add_argument("--model", required=True)
    arguments = parser.parse_args()

    agent = Agent(
        id="bench",
        model=OpenAIChat(id=arguments.model, base_url=arguments.provider, api_key="unused"),
        db=SqliteDb(db_file=str(arguments.folder / "agno.db")),
        system_message=(arguments.folder / "system.txt").read_text(),
        add_history_to_context=True,
        # The default sends only the last three runs.
        num_history_runs=10_000,
        telemetry=False,
    )
    uvicorn.run(AgentOS(agents=[agent], telemetry=False).get_app(), port=arguments.port, access_log=False)


if __name__ == "__main__":
    main()
