"""Put one question to several harnesses at once, and print their answers side by side.

python ask_several.py "where is the cache invalidated?" claude codex
"""

import asyncio
import sys

from fleet import AsyncFleet


async def main(question: str, *harnesses: str) -> None:
    async with AsyncFleet() as fleet:
        runs = [fleet.run(question, harness=name, permission_profile="review-readonly") for name in harnesses]
        for result in await asyncio.gather(*runs):
            print(f"## {result.worker.harness} ({result.usage.output_tokens} tokens)\n\n{result.reply}\n")


asyncio.run(main(*sys.argv[1:]))
