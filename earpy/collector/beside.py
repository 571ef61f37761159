"""The collector that a daemon without a bus starts beside itself."""

import asyncio
from collections.abc import Coroutine

from earpy.collector.intake import Delivery, Intake
from earpy.collector.service import Collector
from earpy.dataplane.supply import Supply


async def carry(supply: Supply, intake: Intake) -> None:
    while True:
        parcel = await supply.take(supply.delivered)
        while await intake.take([Delivery(supply.config.node_name, parcel.lines)]):
            await asyncio.sleep(20 * supply.trouble.begin("there is no room to set a bad entry aside"))
        supply.confirm(parcel.end)


def prepare(supply: Supply) -> Coroutine[None, None, None]:
    collector = Collector(supply.config, supply.trouble)
    supply.caution = collector.caution
    return collector.run(carry(supply, collector.intake))


if __name__ == "__main__":
    Supply("collector").run(prepare)
