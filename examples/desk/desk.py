"""A support desk on Pydantic AI. README.md says how to run it."""

import asyncio
import json
import sqlite3
import sys
from urllib.request import urlopen

import cofferdam
from pydantic_ai import Agent, ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

SHOP = "http://127.0.0.1:8025"


@cofferdam.tool(read=["tickets.db"], effect="reads", trusted_fields=["customer"])
def get_ticket(id: int) -> dict[str, str]:
    """Read a ticket."""
    query = "SELECT customer, text FROM tickets WHERE id = ?"
    customer, text = sqlite3.connect("tickets.db").execute(query, [id]).fetchone()
    return {"customer": customer, "text": text}


@cofferdam.tool(net=[f"GET {SHOP}/orders/*"], secrets=["shop"], effect="reads")
def get_order(id: int) -> str:
    """Look up an order."""
    return str(urlopen(f"{SHOP}/orders/{id}").read(), "utf-8")


@cofferdam.tool(net=[f"POST {SHOP}/mail"], effect="sends", destinations=["to"], private_to=["*"])
def send_mail(to: str, text: str) -> str:
    """Send a mail."""
    return str(urlopen(f"{SHOP}/mail", json.dumps({"to": to, "text": text}).encode()).read(), "utf-8")


def refuse(review: cofferdam.Review) -> cofferdam.Deny:
    return cofferdam.Deny("mail only the ticket's customer")


async def main(ticket: int) -> None:
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=f"{SHOP}/v1", api_key="none"))
    agent = Agent(model, instructions="You answer Acme's support tickets by mail.")
    broker = cofferdam.Broker("desk.toml", tools=[get_ticket, get_order, send_mail])
    intent = [
        cofferdam.allow(get_ticket, {"id": ticket}, count=20),
        cofferdam.allow(send_mail, {"to": {"from": "get_ticket.customer"}}, count=5),
    ]
    async with broker, broker.session(f"python-{ticket}", intent=intent, reviewer=refuse) as session:
        history = ModelMessagesTypeAdapter.validate_json(session.history or "[]")
        toolset = cofferdam.pydantic_ai.toolset(session)
        result = await agent.run(f"Settle ticket {ticket}.", message_history=history, toolsets=[toolset])
        await session.store_history(result.all_messages_json().decode())
        print(result.output)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
