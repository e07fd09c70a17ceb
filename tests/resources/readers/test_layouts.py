"""Each vendor's layout, with the record that it means written out by hand."""

import pytest

from resources.readers.reader import ReadRequest, open_records
from tests.resources.readers.reading import brief, records, refusal

DAILY = "2024-01-02 10 13 9 12 500"
MINUTE = "2024-01-02T14:30:00Z 10 13 9 12 500"
T = "2024-01-02T14:30:00"

# The file's name, its text, and its records.
VENDORS = f"""
yahoo.csv
Date,Open,High,Low,Adj Close,Close,Volume
2024-01-02,10,13,9,11.5,12,500
2024-01-03,null,null,null,null,null,null
= {DAILY} 11.5

yfinance.csv
Price,Close,High,Low,Open,Volume
Ticker,AAPL,AAPL,AAPL,AAPL,AAPL
Date,,,,,
2024-01-02,12,13,9,10,500
= AAPL {DAILY}

yfinance_two.csv
Price,Close,Close,High,High,Low,Low,Open,Open
Ticker,A,7203.T,A,7203.T,A,7203.T,A,7203.T
Date,,,,,,,,
2024-01-02,12,22,13,23,9,19,10,20
2024-01-03,,24,,25,,18,,21
= A 2024-01-02 10 13 9 12
= 7203.T 2024-01-02 20 23 19 22
= 7203.T 2024-01-03 21 25 18 24

yfinance_by_ticker.csv
Ticker,A,A,A,A,A
Price,Open,High,Low,Close,Volume
Date,,,,,
2024-01-02,10,13,9,12,500
= A {DAILY}

nasdaq.csv
Date,Close/Last,Volume,Open,High,Low
01/02/2024,$12,500,$10,$13,$9
= {DAILY}

investing.csv
"Date","Price","Open","High","Low","Vol.","Change %"
"Jan 02, 2024","1,012.5","1,010.0","1,013.0","999.0","1.25M","0.3%"
= 2024-01-02 1010.0 1013.0 999.0 1012.5 1250000

barchart.csv
Time,Open,High,Low,Last,Change,%Chg,Volume
2024-01-02,10,13,9,12,1,+8%,500
"Downloaded from Barchart.com as of 01-03-2024 09:12am CST"
= {DAILY}

cryptodatadownload.csv
https://www.example.com
unix,date,symbol,open,high,low,close,Volume USD,Volume BTC
1704205800,2024-01-02 14:30:00,BTC/USD,10,13,9,12,6000,500
= BTC/USD {MINUTE} 6000

pandas.csv
,open,high,low,close,volume
2024-01-02 14:30:00+00:00,10,13,9,12,500
= {MINUTE}

tradingview.csv
time,open,high,low,close,Volume,Volume MA
1704205800,10,13,9,12,500,NaN
= {MINUTE}

databento_bars.csv
ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol
1704205800000000000,33,1,17,4750250000000,4751000000000,4750000000000,4750500000000,500,ESH4
= ESH4 {T}Z 4750.250000000 4751.000000000 4750.000000000 4750.500000000 500

databento_trades.csv
ts_recv,ts_event,rtype,publisher_id,instrument_id,action,side,depth,price,size,flags,sequence,symbol
{T}.000000900Z,{T}.000000123Z,0,1,17,T,A,0,4750.250000000,3,0,9,ESH4
{T}.000001900Z,{T}.000001123Z,160,1,17,C,B,0,4750.000000000,8,0,10,ESH4
{T}.000002900Z,{T}.000002123Z,0,1,17,T,N,0,4750.500000000,1,0,11,ESH4
= ESH4 {T}.000000123Z 4750.250000000 3 sell {T}.000000900Z
= ESH4 {T}.000002123Z 4750.500000000 1 {T}.000002900Z

databento_quotes.csv
ts_recv,ts_event,rtype,instrument_id,action,price,size,bid_px_00,ask_px_00,bid_sz_00,ask_sz_00
1704205800000000900,1704205800000000123,1,17,A,4750250000000,3,4750250000000,9223372036854775807,3,0
= 17 {T}.000000900Z 4750.250000000 3 0 {T}.000000123Z

polygon_bars.csv
ticker,volume,open,close,high,low,window_start,transactions
NA,500,10,12,13,9,1704205800000000000,7
= NA {MINUTE} 7

polygon_trades.csv
ticker,conditions,correction,exchange,id,participant_timestamp,price,sequence_number,sip_timestamp,size,tape
A,"12,37",0,11,5,1704205800000000123,12.5,88,1704205800000000900,3,1
= A {T}.000000123Z 12.5 3 5 {T}.000000900Z 12,37 volume

polygon_quotes.csv
ticker,ask_exchange,ask_price,ask_size,bid_exchange,bid_price,bid_size,participant_timestamp,sip_timestamp
A,11,12.6,2,12,12.5,4,1704205800000000123,1704205800000000900
= A {T}.000000900Z 12.5 12.6 4 2 {T}.000000123Z

tardis.csv
exchange,symbol,timestamp,local_timestamp,id,side,price,amount
deribit,BTC-PERPETUAL,1704205800000123,1704205800000900,,unknown,4.2e-4,3
= BTC-PERPETUAL {T}.000123Z 0.00042 3 {T}.000900Z

bybit.csv
timestamp,symbol,side,size,price,tickDirection,trdMatchID
1704205800.1234,BTCUSDT,Sell,3,12.5,PlusTick,0a-1e5
= BTCUSDT {T}.123400Z 12.5 3 sell 0a-1e5

binance.csv
5,12.5,3,7,8,1704205800123,True,True
6,0,0,-1,-1,1704205800123,False,True
7,12.6,1,9,9,1704205800124,False,True
= {T}.123Z 12.5 3 sell 5
= {T}.124Z 12.6 1 buy 7

binance_quotes.csv
3319366863672,12.5,4,12.6,2,1704205800012,1704205800018
= {T}.018Z 12.5 12.6 4 2 {T}.012Z

kraken.csv
1704205800,10,13,9,12,500,7
= {MINUTE} 7

coinbase.json
[[1704205800, 9, 13, 10, 12, 500]]
= {MINUTE}

mt4.csv
2024.01.02,14:30,10,13,9,12,500
= {MINUTE}

mt5_daily.csv
<DATE>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>
2024.01.02\t10\t13\t9\t12\t500\t0\t2
= {DAILY}

mt5_ticks.csv
<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>\t<VOLUME>\t<FLAGS>
2024.01.02\t14:30:00.123\t1.10351\t1.10356\t\t\t6
= {T}.123Z 1.10351 1.10356

truefx.csv
EUR/USD,20240102 14:30:00.123,1.10351,1.10356
= EUR/USD {T}.123Z 1.10351 1.10356

dukascopy_bars.csv
Local time,Open,High,Low,Close,Volume
02.01.2024 15:30:00.000 GMT+0100,10,13,9,12,500
= {MINUTE}

dukascopy_ticks.csv
Time (EET),Ask,Bid,AskVolume,BidVolume
2024.01.02 16:30:00.123,1.10356,1.10351,0.9,1.5
= {T}.123Z 1.10351 1.10356 1.5 0.9

ES 03-24.Last.txt
20240102 143100;10;13;9;12;500
20240102 143200;12;14;11;13;400
= ES 03-24 {MINUTE}
= ES 03-24 2024-01-02T14:31:00Z 12 14 11 13 400

NQ 03-24.Last.txt
20240102 143000 1230000;12.5;12.25;12.5;3
= NQ 03-24 {T}.123Z 12.5 3

DAT_ASCII_EURUSD_M1_2024.csv
20240102 093000;10;13;9;12;0
= EURUSD {T}Z 10 13 9 12 0

DAT_ASCII_EURUSD_T_202401.csv
20240102 093000123,1.10351,1.10356,0
= EURUSD {T}.123Z 1.10351 1.10356

finam.csv
<TICKER>;<PER>;<DATE>;<TIME>;<OPEN>;<HIGH>;<LOW>;<CLOSE>;<VOL>
SBER;1;20240102;93000;10;13;9;12;500
= SBER 2024-01-02T09:30:00Z 10 13 9 12 500

baostock.csv
date,time,code,open,high,low,close,volume
2024-01-02,20240102143000000,sh.600000,10,13,9,12,500
= sh.600000 {MINUTE}

finam_short_years.csv
<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>
SBER,1,240102,143000,10,13,9,12,500
SBER,1,240103,143000,10,13,9,12,500
SBER,1,240115,143000,10,13,9,12,500
= SBER {MINUTE}
= SBER 2024-01-03T14:30:00Z 10 13 9 12 500
= SBER 2024-01-15T14:30:00Z 10 13 9 12 500

tdx.txt
600519 贵州茅台 日线
  日期\t  开盘\t  最高\t  最低\t  收盘\t  成交量
2024/01/02,10,13,9,12,500
2024/01/03,10,13,9,12,500
数据来源:通达信
= {DAILY}
= 2024-01-03 10 13 9 12 500

quantmod.csv
"Index","AAPL.Open","AAPL.High","AAPL.Low","AAPL.Close","AAPL.Volume","AAPL.Adjusted"
2024-01-02,10,13,9,12,500,11.5
= {DAILY} 11.5

interactive_brokers.csv
date,open,high,low,close,volume,name
20240102 09:30:00 US/Eastern,10,13,9,12,500,Apple Inc.
= {MINUTE}

zone_in_header.csv
Time (UTC+3),Open USD,High USD,Low USD,Close USD,Volume
2024-01-02 17:30,10,13,9,12,500
= {MINUTE}

okx.csv
trade_id/交易id,side/交易方向,size/数量,price/价格,created_time/成交时间
5,buy,3,12.5,1704205800123
= {T}.123Z 12.5 3 buy 5

yfinance_unlabelled.csv
,Close,Close,High,High,Low,Low,Open,Open
,A,B,A,B,A,B,A,B
Date,,,,,,,,
2024-01-02,12,22,13,23,9,19,10,20
= A 2024-01-02 10 13 9 12
= B 2024-01-02 20 23 19 22

yfinance_numbered.csv
Price,Date,Close,High,Low,Open,Volume
Ticker,,A,A,A,A,A
0,2024-01-02,12,13,9,10,500
= A {DAILY}

databento_whole_prices.csv
ts_event,rtype,instrument_id,open,high,low,close,volume,symbol
{T}Z,33,17,101000,101300,100900,101200,5,BTCH4
= BTCH4 {T}Z 101000 101300 100900 101200 5

databento_tiny_prices.csv
ts_event,rtype,instrument_id,price,size
{T}Z,0,17,5000,1
{T}Z,0,18,7000000,1
= 17 {T}Z 0.000005000 1
= 18 {T}Z 0.007000000 1

kraken_bars.json
{{"error": [], "result": {{"XY": [[1704205800, "10", "13", "9", "12", "11", "500", 7],
[1704205860, "12", "12", "12", "12", "0", "0", 0]], "last": 1704205800}}}}
= XY {MINUTE} 7

kraken_trades.json
{{"error": [], "result": {{"XY": [["12.5", "3", 1704205800.25, "s", "m", "", 5]], "last": "1"}}}}
= XY {T}.250Z 12.5 3 sell 5

mt5_saved_ticks.csv
time,bid,ask,last,volume,time_msc,flags
1704205800,1.1,1.2,0,0,1704205800123,6
= {T}.123Z 1.1 1.2

DAT_NT_EURUSD_T_LAST_202401.csv
20240102 093000;1.10351;0
= EURUSD {T}Z 1.10351 0

baostock_minutes.csv
date,time,code,open,high,low,close,volume,adjustflag
2024-01-02,20240102093500000,sh.600000,10,13,9,12,500,3
2024-01-02,20240102094000000,sh.600000,12,14,11,13,400,3
= sh.600000 2024-01-02T01:30:00Z 10 13 9 12 500
= sh.600000 2024-01-02T01:35:00Z 12 14 11 13 400

netease.csv
日期,股票代码,收盘价,最高价,最低价,开盘价,成交量
2024-01-03,'000001,0.0,0.0,0.0,0.0,0
2024-01-02,'000001,12,13,9,10,500
= 000001 {DAILY}

spread_at_zero.csv
date,open,high,low,close,volume,trades
2024-01-02,0,0,0,0,5,
2024-01-03,0,0,0,0,0,12
2024-01-04,0,1,0,0,0,0
= 2024-01-02 0 0 0 0 5
= 2024-01-03 0 0 0 0 0 12
= 2024-01-04 0 1 0 0 0 0

tradestation.txt
"Date","Time","Open","High","Low","Close","Up","Down"
01/02/2024,14:30,10,13,9,12,300,200
01/02/2024,15:30,10,13,9,12,1,0
01/02/2024,16:00,10,13,9,12,0,2
01/03/2024,10:30,10,13,9,12,1,2
01/03/2024,11:30,10,13,9,12,2,2
01/03/2024,12:30,10,13,9,12,2,3
01/03/2024,13:30,10,13,9,12,3,3
= 2024-01-02T13:30:00Z 10 13 9 12 500
= {T}Z 10 13 9 12 1
= 2024-01-02T15:30:00Z 10 13 9 12 2
= 2024-01-03T09:30:00Z 10 13 9 12 3
= 2024-01-03T10:30:00Z 10 13 9 12 4
= 2024-01-03T11:30:00Z 10 13 9 12 5
= 2024-01-03T12:30:00Z 10 13 9 12 6

akshare.csv
,时间,开盘,收盘,最高,最低,成交量,成交额,均价
0,2024-01-02 09:31:00,10,12,13,9,500,6000,11
1,2024-01-02 09:32:00,10,12,13,9,400,6000,11
= 2024-01-02T01:30:00Z 10 13 9 12 500
= 2024-01-02T01:31:00Z 10 13 9 12 400

akshare_daily.csv
时间,开盘,收盘,最高,最低,成交量,成交额,换手率
2024-01-02 00:00:00,10,12,13,9,500,6000,1
2024-01-03 00:00:00,10,12,13,9,400,6000,1
= 2024-01-01T16:00:00Z 10 13 9 12 500
= 2024-01-02T16:00:00Z 10 13 9 12 400

tushare_minutes.csv
ts_code,trade_time,close,open,high,low,vol
600000.SH,2024-01-02 15:00:00,12,10,13,9,500
600000.SH,2024-01-02 14:55:00,12,10,13,9,400
= 600000.SH 2024-01-02T06:55:00Z 10 13 9 12 500
= 600000.SH 2024-01-02T06:50:00Z 10 13 9 12 400

bitmex.csv
timestamp,symbol,open,high,low,close,volume,homeNotional,foreignNotional
2024-01-03T00:00:00.000Z,XBTUSD,10,13,9,12,500,1,500
2024-01-04T00:00:00.000Z,XBTUSD,10,13,9,12,400,1,400
= XBTUSD 2024-01-02T00:00:00Z 10 13 9 12 500
= XBTUSD 2024-01-03T00:00:00Z 10 13 9 12 400

ending_clock.csv
Date,End Time,Open,High,Low,Close,Volume
2024-01-02,14:31,10,13,9,12,500
2024-01-02,14:32,10,13,9,12,400
= {MINUTE}
= 2024-01-02T14:31:00Z 10 13 9 12 400

databento_fewer_columns.csv
ts_event,open,high,low,close,volume,symbol
1704205800000000000,4750250000000,4751000000000,4750000000000,4750500000000,500,ESH4
= ESH4 {T}Z 4750.250000000 4751.000000000 4750.000000000 4750.500000000 500

databento_fewer_columns_of_trades.csv
ts_recv,action,side,price,size
1704205800000000000,T,A,4750250000000,3
1704205800000000001,C,A,4750250000000,3
= {T}Z 4750.250000000 3 sell

alpha_vantage.json
{{"Meta Data": {{"2. Symbol": "IBM", "6. Time Zone": "US/Eastern"}}, "Time Series (5min)": {{
"2024-01-02 09:30:00": {{"1. open": "10", "2. high": "13", "3. low": "9", "4. close": "12", "5. volume": 500}}
}}}}
= IBM {MINUTE}

zone_in_title.csv
Minute bars. Time zone: Asia/Tokyo
time,open,high,low,close,volume
2024-01-02 23:30,10,13,9,12,500
= {MINUTE}

DAT_MS_EURUSD_M1.csv
EURUSD,201803141700,10,13,9,12,0
EURUSD,202103171300,10,13,9,12,0
EURUSD,202104281400,10,13,9,12,0
EURUSD,202111050730,10,13,9,12,0
= EURUSD 2018-03-14T21:00:00Z 10 13 9 12 0
= EURUSD 2021-03-17T18:00:00Z 10 13 9 12 0
= EURUSD 2021-04-28T18:00:00Z 10 13 9 12 0
= EURUSD 2021-11-05T12:30:00Z 10 13 9 12 0

DAT_XLSX_EURUSD_M1_2024.csv
2024-01-02 09:30,10,13,9,12,0
= EURUSD {T}Z 10 13 9 12 0

NQ 03-24.Bid.txt
20240102 143000 1230000;12.25;12.25;12.5;3
= NQ 03-24 {T}.123Z 12.25 12.5

binance_stream.jsonl
{{"e":"trade","E":1704205800200,"s":"AB","t":3350000000,"p":"12.5","q":"3","T":1704205800123,"m":true}}
= AB {T}.123Z 12.5 3 sell 3350000000

coinbase_matches.csv
trade_id,maker_order_id,taker_order_id,side,size,price,product_id,time
5,a,b,sell,3,12.5,BTC-USD,{T}Z
= BTC-USD {T}Z 12.5 3 buy 5

polygon_grouped.json
{{"results": [{{"T": "A", "v": 500, "vw": 11, "o": 10, "c": 12, "h": 13, "l": 9, "t": 1704205800000}}]}}
= A {MINUTE}

polygon_currencies.csv
ticker,ask_exchange,ask_price,bid_exchange,bid_price,participant_timestamp
C:EUR-USD,48,1.2,48,1.1,1704205800000000000
= C:EUR-USD {T}Z 1.1 1.2

bybit.json
{{"retCode": 0, "result": {{"list": [["1704205800000", "10", "13", "9", "12", "500", "5500.5"]]}}}}
= {MINUTE} 5500.5

okx.json
{{"code": "0", "data": [["1704205800000", "10", "13", "9", "12", "500", "5", "5500.5", "1"]]}}
= {MINUTE} 5500.5

okx_swap.json
{{"code": "0", "data": [["1704205860000", "10", "13", "9", "12", "628", "5", "55", "0"],
["1704205800000", "10", "13", "9", "12", "628", "500", "5500.5", "1"]]}}
= {MINUTE} 5500.5

bybit_inverse.json
[["1670608800000", "17071", "17073", "17027", "17055.5", "268611", "15.74462667"]]
= 2022-12-09T18:00:00Z 17071 17073 17027 17055.5 15.74462667 268611

kucoin_futures.json
{{"code": "200000", "data": [[1704205800000, 10, 13, 9, 12, 500, 5.5005]]}}
= {MINUTE} 5.5005

oanda.json
{{"instrument": "EUR_USD", "granularity": "M1", "candles": [
{{"complete": true, "volume": 500, "time": "{T}.000000000Z", "mid": {{"o": "10", "h": "13", "l": "9", "c": "12"}}}},
{{"complete": false, "volume": 1, "time": "2024-01-02T14:31:00Z", "mid": {{"o": "1", "h": "1", "l": "1", "c": "1"}}}}]}}
= EUR_USD {MINUTE}

oanda.csv
time,volume,complete,o,h,l,c
{T}Z,500,True,10,13,9,12
2024-01-02T14:31:00Z,1,False,1,1,1,1
= {MINUTE}

20240102_aapl_minute_trade.csv
34200000,100000,130000,90000,120000,500
= AAPL {T}Z 10.0000 13.0000 9.0000 12.0000 500

eurusd.csv
20240102 00:00,10,13,9,12,0,11,14,10,13,0
= EURUSD 2024-01-02T00:00:00Z 10 13 9 12

nse.csv
SYMBOL,SERIES,OPEN,HIGH,LOW,CLOSE,LAST,TOTTRDQTY,TIMESTAMP,TOTALTRADES,
A,BE,10,13,9,12,11,500,02-JAN-2024,7,
A,NA,20,23,19,22,21,5,02-JAN-2024,1,
= A {DAILY} 7
= A-NA 2024-01-02 20 23 19 22 5 1

EQ020124.CSV
SC_CODE,SC_NAME,SC_GROUP,SC_TYPE,OPEN,HIGH,LOW,CLOSE,LAST,NO_TRADES,NO_OF_SHRS
500002,A LTD.    ,A ,Q,10,13,9,12,11,7,500
= 500002 {DAILY} 7

vnpy.csv
symbol,date,time,lastPrice,lastVolume,bidPrice1,askPrice1,bidVolume1,askVolume1
A,20240102,22:30:00.5,12.5,3,12,13,4,2
= A {T}.500Z 12.5 3

databento.jsonl
{{"hd": {{"ts_event": "1704205800000000123", "rtype": 0, "instrument_id": 17}}, "action": "T", "price": "12500000000", "size": 3}}
= 17 {T}.000000123Z 12.500000000 3

kucoin.json
{{"code": "200000", "data": [["1704205800", "10", "12", "13", "9", "500", "5500.5"]]}}
= {MINUTE} 5500.5

stooq.csv
Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen
2024-01-02,10,13,9,12,500
= {DAILY}

bitstamp.csv
Timestamp,Open,High,Low,Close,Volume_(BTC),Volume_(Currency)
1704205800,10,13,9,12,500,6000
= {MINUTE} 6000

bare_hours.csv
Date,Open,High,Low,Close,Volume From,Volume To
2024-01-02 02-PM,10,13,9,12,500,6000
= 2024-01-02T14:00:00Z 10 13 9 12 500 6000

seoul.csv
Time (KST),Open,High,Low,Close,Volume
2024-01-02 23:30,10,13,9,12,500
= {MINUTE}

minute_column.csv
date,minute,open,high,low,close,volume
2024-01-02,14:30,10,13,9,12,500
= {MINUTE}

derived_hour.csv
date,hour,price,size
2024-01-02 14:30,14,1,1
2024-01-02 14:31,14,2,1
2024-01-02 14:32,14,3,1
= {T}Z 1 1
= 2024-01-02T14:31:00Z 2 1
= 2024-01-02T14:32:00Z 3 1

alpaca.json
{{"bars": {{"A": [{{"t": "{T}Z", "o": 10, "h": 13, "l": 9, "c": 12, "v": 500, "n": 7}}]}}, "next": null}}
= A {MINUTE} 7

pandas_columns.json
{{"Open": {{"1704205800000": 10}}, "High": {{"1704205800000": 13}}, "Low": {{"1704205800000": 9}},
"Close": {{"1704205800000": 12}}, "Volume": {{"1704205800000": 500}}}}
= {MINUTE}

pandas_split.json
{{"columns": ["open", "high", "low", "close", "volume"], "index": ["{T}Z"], "data": [[10, 13, 9, 12, 500]]}}
= {MINUTE}

lines.jsonl
{{"time": "{T}Z", "price": 12.50, "size": 3, "fees": [{{"cost": 1}}]}}
{{"size": 4, "price": 12.6, "time": "{T}Z", "side": "buy"}}
= {T}Z 12.50 3
= {T}Z 12.6 4 buy
"""


@pytest.mark.parametrize("case", VENDORS.strip().split("\n\n"), ids=lambda case: case.partition("\n")[0])
def test_a_vendors_file(save, case):
    name, *lines = case.splitlines()
    text = "".join(f"{line}\n" for line in lines if not line.startswith("= "))
    assert brief(save(text, name)) == [line[2:] for line in lines if line.startswith("= ")]


@pytest.mark.parametrize(
    ("header", "encodings"),
    [
        ("날짜,시가,고가,저가,종가,거래량", "cp949 utf-8"),
        ("일자,시가,고가,저가,종가,거래량", "euc-kr"),
        ("日期,开盘,最高,最低,收盘,成交量", "gbk utf-8-sig"),
        ("交易日期,开盘价(元),最高价(元),最低价(元),收盘价(元),成交量(股)", "gbk"),
        ("日期,開盤價,最高價,最低價,收盤價,成交股數", "big5"),
        ("日付,始値,高値,安値,終値,出来高", "cp932"),
        ("Дата,Откр.,Макс.,Мин.,Цена,Объём", "cp1251 utf-16"),
        ("Дата,Открытие,Максимум,Минимум,Закрытие,Объем", "cp1251"),
        ("Datum,Eröffnung,Hoch,Tief,Schluss,Volumen", "cp1252"),
        ("Date,Open (€),High (€),Low (€),Close (€),Volume", "cp1252 utf-16-le utf-16-be"),
    ],
)
def test_headers_in_other_languages_and_encodings(save, header, encodings):
    for encoding in encodings.split():
        path = save(f"{header}\r\n" + "2024-01-02,10,13,9,12,500\r\n" * 300, encoding=encoding)
        assert brief(path) == [DAILY] * 300, encoding


@pytest.mark.parametrize(
    "name", ["Adj Close", "Close (adj)", "Adj.Close", "Prev.Close", "Prev Close", "pre_close"]
)
def test_another_close_never_stands_in_for_the_close(save, name):
    assert "a column for close" in str(refusal(save(f"Date,Open,High,Low,{name}\n2024-01-02,10,13,9,12\n")))


def test_two_columns_of_one_name_must_be_chosen_between(save):
    path = save("date,open,high,low,close,close\n2024-01-02,10,13,9,12,11\n")
    assert "columns = { close = 5 }" in str(refusal(path))
    assert brief(path, columns={"close": 6}) == ["2024-01-02 10 13 9 11"]


def test_no_header_and_two_layouts_that_fit(save):
    path = save("1704205800,12.5,12.6\n1704205801,12.5,12.7\n")
    assert "could be kraken trades or plain quotes" in str(refusal(path))
    assert brief(path, kind="quotes")[0] == brief(path, kind="trades")[0] == f"{T}Z 12.5 12.6"

    path = save("20240102 143100;10;13;9;12;0\n20240102 143200;10;13;9;12;0\n")
    assert 'layout = "ninjatrader"' in str(refusal(path))
    assert brief(path, layout="ninjatrader")[0].startswith(f"{T}Z")
    assert brief(path, layout="histdata")[0].startswith("2024-01-02T19:31:00Z")


@pytest.mark.parametrize("line", ["2024-01-02,10,13,9,12,11.5,500", "1704205800,10,13,9,12,500,6000,7"])
def test_with_no_header_another_number_is_not_taken_for_the_volume(save, line):
    assert "do not fit any known layout" in str(refusal(save(f"{line}\n")))


@pytest.mark.parametrize("price", ["162500.0", "1.625E+05", "162 500", "162,500", "162.500"])
def test_leans_prices_are_not_taken_for_dollars_once_a_spreadsheet_has_saved_them(save, price):
    volume = {"162,500": "6,315,000", "162.500": "6.315.000"}.get(price, "6315000")
    path = save(f"19980102 00:00;{';'.join([price] * 4)};{volume}\n", "aapl.csv")
    assert 'layout = "lean"' in str(refusal(path, guess=False))
    assert float(records(path)[0]["close"]) == 16.25
    assert 'layout = "lean"' in str(refusal(path.rename(path.with_name("005930.csv"))))  # it may be in won


def test_codes_dates_and_series_as_a_spreadsheet_leaves_them(save):
    path = save("symbol,date,time,price,size\n500002.0,20240102.0,14:30:00,12.5,3\n")
    assert brief(path) == [f"500002 {T}Z 12.5 3"]
    path = save("symbol,series,open,high,low,close,tottrdqty,timestamp\nA,eq,10,13,9,12,500,02-Jan-2024\n")
    assert brief(path) == [f"A {DAILY}"]


def test_a_total_is_no_bar_where_the_date_is_in_the_name(save):
    def day(last):
        return save(f"symbol,open,high,low,close\nA,2,4,1,3\nB,2,4,1,3\nTotal,{last}\n", "20240102.csv")

    assert refusal(day("4,8,2,6")).line == 4
    assert len(brief(day("2,4,1,2"))) == 3


def test_whole_prices_that_may_or_may_not_be_billionths(save):
    path = save(f"ts_event,price,size\n{T}Z,50000000,1\n")
    assert 'layout = "databento"' in str(refusal(path))
    assert brief(path, layout="databento") == [f"{T}Z 0.050000000 1"]
    assert brief(path, layout="plain") == [f"{T}Z 50000000 1"]


def test_bids_alone_are_not_taken_for_trades(save):
    path = save("20240102 093000;1.10351;0\n", "DAT_NT_EURUSD_T_BID_202401.csv")
    assert "only bids or only asks" in str(refusal(path))
    assert brief(path, kind="trades") == [f"EURUSD {T}Z 1.10351 0"]


def test_metatraders_counts_from_1970_are_by_the_brokers_clock(save):
    path = save("time,open,high,low,close,tick_volume,spread,real_volume\n1704213000,10,13,9,12,500,1,0\n")
    assert "timezone" in str(refusal(path, exchange_hours=True))
    assert brief(path, timezone="Europe/Athens") == [MINUTE]


def test_symbols_under_an_unknown_name_are_not_merged(save):
    def table(other_open):
        rows = (f"2024-01-1{day},A,10,13,9,12\n2024-01-1{day},B,{other_open},13,9,12\n" for day in range(5))
        return save("date,share,open,high,low,close\n" + "".join(rows))

    assert "columns = { symbol = 2 }" in str(refusal(table(11)))
    assert brief(table(11), columns={"symbol": 2})[1] == "B 2024-01-10 11 13 9 12"
    assert len(brief(table(10))) == 10  # only repeated


def test_a_header_that_is_not_understood_is_not_taken_for_a_title(save):
    error = refusal(save("when,amt,rate\n1704205800,3,12.5\n"))
    assert error.line == 1
    assert "it has: when, amt, rate" in str(error)


def test_columns_and_time_format_describe_any_other_file(save):
    options = {"time_format": "%Hh%M on %d~%m~%y", "timezone": "Europe/Paris"}
    named = save("Amt,Rate,When\n3,12.5,15h30 on 02~01~24\n")
    columns = {"executed_at": "when", "price": "Rate", "size": 1}
    assert brief(named, columns=columns, **options) == [f"{T}Z 12.5 3"]
    assert "Did you mean 'Rate'" in str(refusal(named, columns={"price": "Rat"}))
    numbered = save("3,12.5,15h30 on 02~01~24\n")
    assert brief(numbered, columns={"time": 3, "price": 2, "size": 1}, **options) == [f"{T}Z 12.5 3"]


def test_a_file_of_another_kind_says_so(save):
    assert "it holds quotes, not trades" in str(refusal(save(f"time,bid,ask\n{T},1,2\n"), kind="trades"))


def test_ids_that_are_unique_only_within_an_exchange_come_with_it(save):
    def exchanges(text):
        with open_records(save(text), ReadRequest()) as file:
            return next(file.batches()).to_pylist()[0].get("exchange")

    assert exchanges("ticker,exchange,id,price,size,sip_timestamp\nA,11,5,1,1,1704205800000000900\n") == "11"
    assert exchanges(f"exchange,symbol,timestamp,local_timestamp,price,amount\nx,A,{T},{T},1,1\n") is None
