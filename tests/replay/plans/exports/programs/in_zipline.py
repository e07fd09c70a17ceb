"""in_zipline.py FOLDER FREQUENCY: ingests it, orders 100 of everything at its first bar, and holds that."""

import json
import os
import runpy
import sys
from pathlib import Path

import offline  # noqa: F401
import pandas as pd
from zipline import api, run_algorithm
from zipline.data.bundles import ingest
from zipline.finance import commission, slippage
from zipline.utils.calendar_utils import get_calendar

folder = Path(sys.argv[1])
os.environ["ZIPLINE_ROOT"] = str(folder / "home")
export = json.loads((folder / "export.json").read_text())
runpy.run_path(str(folder / "extension.py"))
ingest("marketdata")


def initialize(context):
    api.set_commission(commission.NoCommission(), commission.NoCommission())
    api.set_slippage(slippage.NoSlippage(), slippage.NoSlippage())
    context.waiting = [
        (api.future_symbol if each["contract"] else api.symbol)(each["name"])
        for each in export["instruments"]
    ]


def handle_data(context, data):
    for asset in [each for each in context.waiting if data.can_trade(each)]:
        api.order(asset, 100)
        context.waiting.remove(asset)


start, end = (pd.Timestamp(export[f"{end}_session"]) for end in ("first", "last"))
days = run_algorithm(
    start,
    end,
    initialize,
    10**7,
    handle_data,
    data_frequency=sys.argv[2],
    bundle="marketdata",
    trading_calendar=get_calendar(export["calendar"]),
)
print(json.dumps({"profit": days["portfolio_value"].iloc[-1] - 10**7}))
