"""Text as websites, exchanges and other programs write it."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from histories import DAILY, HEADER, HOURLY, ROW, assert_bars, cells, lines, read, text

from nnwkit import Error, read_bars
from nnwkit.converters.tables import Spelling
from nnwkit.converters.tables.text import Block
from nnwkit.converters.tables.times import TimeReader

BAR = "{o},{h},{l},{c},{v}"
DAY = "{t:%Y-%m-%d},"
FINAM = "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>"
INVESTING = '\ufeff"Date","Price","Open","High","Low","Vol.","Change %"'


def kline(s, i, **bar):
    """Binance went from milliseconds to microseconds."""
    unit = 1000 if i < 120 else 10**6
    middle = "{o:.8f},{h:.8f},{l:.8f},{c:.8f},{v:.8f}".format(**bar)
    return f"{s * unit},{middle},{(s + 3600) * unit - 1},{bar['v'] * 1000},{i + 1},1.5,2.5,0"


def adjusted(t, c, i, **bar):
    """A dividend moves the factor."""
    factor = 0.61 if i < 20 else 0.62
    return f"{t:%Y-%m-%d},{bar['o']},{bar['h']},{bar['l']},{c},{c * factor:.6f},{bar['v']}"


HOURS = {
    "HistData": text("", "{t:%Y%m%d %H%M%S};{o:.6f};{h:.6f};{l:.6f};{c:.6f};{v}"),
    "HistData for MetaStock": text("", "EURUSD,{t:%Y%m%d%H%M}," + BAR),
    "fourteen digits": text(HEADER, "{t:%Y%m%d%H%M%S}," + BAR),
    "ten digits": text(HEADER, "{t:%Y%m%d%H}," + BAR),
    "a short year and a clock": text(HEADER, "{t:%y%m%d%H%M}," + BAR),
    "a short year, no header": text("", "{t:%y%m%d%H%M%S}," + BAR),
    "digits as a float": text(HEADER, "{t:%y%m%d%H%M}.0," + BAR),
    "digits that lost their zero": text(HEADER, "{t.day}{t:%m%Y%H%M}," + BAR),
    "basic ISO": text(HEADER, "{t:%Y%m%dT%H%M%SZ}," + BAR),
    "a named zone": text(HEADER, "{t:%Y%m%d  %H:%M:%S} US/Eastern," + BAR),
    "Dukascopy": text(
        "Local time,Open,High,Low,Close,Volume", "{t:%d.%m.%Y %H:%M:%S}.000 GMT+0200," + BAR
    ),
    "Binance": text("", kline),
    "Binance with names": text(
        "open_time,open,high,low,close,volume,close_time,quote_volume,count,a,b,ignore", kline
    ),
    "Binance through pandas": text(",".join(map(str, range(12))), kline),
    "pandas with its index": text(",0,1,2,3,4,5", "{i}," + ROW),
    "nanoseconds": text(HEADER, "{s}000000000," + BAR),
    "a count under any name": text("unix,open,high,low,close,volume", "{s}," + BAR),
    "trades after the volume": text("", "{s}," + BAR + ",1,7"),
    "Finam, yymmdd": text(FINAM, "SBER,60,{t:%y%m%d,%H%M%S}," + BAR),
    "Finam, ddmmyy": text(FINAM, "SBER,60,{t:%d%m%y,%H%M}," + BAR),
    "Finam, no header": text("", "SBER,60,{t:%Y%m%d,%H%M%S},{o:.7f},{h:.7f},{l:.7f},{c:.7f},{v}"),
    "Finam, slashes": text("", "SBER;60;{t:%d/%m/%y;%H%M%S};{o};{h};{l};{c};{v}"),
    "the close's time first": text(
        "close_time,start,open,high,low,close,volume", "{t:%Y-%m-%d %H}:59," + ROW
    ),
    "numbered rows": text("", "{i}," + ROW),
    "TradingView": text(
        "time,open,high,low,close,Volume,Volume MA,Volume",
        "{t:%Y-%m-%dT%H:%M:%S}+03:00," + BAR + ",NaN,{v}",
    ),
    "bids and asks": text(
        "Date,OpenAsk,HighAsk,LowAsk,CloseAsk,OpenBid,HighBid,LowBid,CloseBid,TickQty",
        "{t},2,2,2,2," + BAR,
    ),
}
DAYS = {
    "Yahoo, no header": text("", DAY + "{o},{h},{l},{c},{c},{v}", DAILY),
    "Yahoo, adjusted": text("", adjusted, DAILY),
    "adjusted to whole numbers": text(
        "", lambda **bar: (DAY + "{o},{h},{l},{c},{0:.0f},{v}").format(bar["c"] * 1e5, **bar), DAILY
    ),
    "Yahoo, adjusted last": text("", DAY + BAR + ",{c}", DAILY),
    "yfinance": text(
        "Price,Close,High,Low,Open,Volume\nTicker,X,X,X,X,X\nDate,,,,,",
        DAY + "{c},{h},{l},{o},{v}",
        DAILY,
    ),
    "quantmod": text("Index,X.Open,X.High,X.Low,X.Close,X.Volume", DAY + BAR, DAILY),
    "numbered names": text("date,1. open,2. high,3. low,4. close,5. volume", DAY + BAR, DAILY),
    "Nasdaq": text(
        "Date,Close/Last,Volume,Open,High,Low", "{t:%m/%d/%Y},${c},{v},${o},${h},${l}", DAILY
    ),
    "Investing": text(INVESTING, '"{t:%b %d, %Y}","{c}","{o}","{h}","{l}","{v}","0.1%"', DAILY),
    "Investing in Russian": text(
        "Дата;Цена;Откр.;Макс.;Мин.;Объём", "{t:%d/%m/%Y};{c};{o};{h};{l};{v}", DAILY
    ).replace(".", ","),
    "Finam": text("", "SBER,D,{t:%y%m%d},000000," + BAR, DAILY),
    "six digits alone": text("Date,O,H,L,C,V", "{t:%d%m%y}," + BAR, DAILY),
}


@pytest.mark.parametrize("name", HOURS)
def test_hourly_sources(tmp_path, name):
    assert_bars(read(tmp_path, HOURS[name]))


@pytest.mark.parametrize("name", DAYS)
def test_daily_sources(tmp_path, name):
    assert_bars(read(tmp_path, DAYS[name]), DAILY)


def test_a_zone_that_is_not_applied_is_told(tmp_path, caplog):
    read(tmp_path, HOURS["TradingView"].replace("+03:", "+00:"))
    assert not caplog.text
    read(tmp_path, HOURS["TradingView"])
    assert "the zone +03:00 is not applied" in caplog.text


def test_clocks_that_lost_their_zeros(tmp_path):
    minutes = replace(HOURLY, times=HOURLY.times[0] + 60 * np.arange(len(HOURLY)))
    rows = [
        f"X,1,{bar['t']:%Y%m%d},{int(bar['t'].strftime('%H%M%S'))},{BAR.format(**bar)}"
        for bar in cells(minutes)
    ]
    assert_bars(read(tmp_path, [FINAM, *rows]), minutes)


@pytest.mark.parametrize("hour", ["{t.hour}", "{t:%H}"])
def test_hours_alone_are_not_taken_for_minutes(tmp_path, hour):
    with pytest.raises(Error, match=r"row 3, column 2 \(time\): '0?1' is not a time of day"):
        read(tmp_path, text("date," + HEADER, f"{DAY}{hour},{BAR}"))


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("id,t,o,h,l,c,v", "1700000{i:03},{s}," + BAR),
        ("turnover,o,h,l,c,v,t", "{v:0<9}," + BAR + ",{s}"),
    ],
    ids=["an id", "a turnover"],
)
def test_other_long_numbers_are_not_taken_for_the_time(tmp_path, header, form):
    with pytest.raises(Error, match=r'no column of dates.*time = "t"'):
        read(tmp_path, text(header, form))
    assert_bars(read(tmp_path, text(header, form), renamed={"time": "t"}))


def test_joined_files_must_have_the_same_header(tmp_path):
    swapped = ["time,close,high,low,open,volume", *lines("{t},{c},{h},{l},{o},{v}")[100:]]
    with pytest.raises(Error, match=r"row 102, column 2 \(open\): 'close' is not a number"):
        read(tmp_path, [HEADER, *lines()[:100], *swapped])


def test_no_guess_at_the_volume_is_told_once_it_is_named(tmp_path, caplog):
    bars = read(tmp_path, DAYS["Yahoo, no header"], renamed={"tick_volume": "6"})
    assert_bars(bars, DAILY, tick_volume=DAILY.columns["close"])
    assert "the volume is taken" not in caplog.text


def test_times_before_1970(tmp_path):
    old = replace(DAILY, times=(np.datetime64("1965-01") + np.arange(200)).astype("M8[s]"))
    assert old.times[0] < np.datetime64("1970") < old.times[-1]
    for order in (1, -1):
        assert_bars(read(tmp_path, [HEADER, *lines("{s}," + BAR, old)[::order]]), old)


def test_six_digits_that_fit_two_orders_need_the_option(tmp_path):
    one_day = [FINAM, *lines("X,1,{t:%y%m%d,%H%M%S}," + BAR)[:24]]
    with pytest.raises(Error, match=r"240108 is ambiguous.*date_order='ymd'"):
        read(tmp_path, one_day)
    assert read(tmp_path, one_day, date_order="ymd").times[0] == HOURLY.times[0]

    months = replace(DAILY, times=(np.datetime64("2005-01") + np.arange(200)).astype("M8[s]"))
    with pytest.raises(Error, match="ambiguous"):
        read(tmp_path, text("Date,O,H,L,C,V", "{t:%y%m%d}," + BAR, months))


def test_a_short_year_is_not_taken_for_a_century(tmp_path):
    """2001082300 may be 23 August 2001, but the rows from 2001130000 on cannot."""
    in_2020 = replace(HOURLY, times=HOURLY.times - np.timedelta64(1461, "D"))
    assert_bars(read(tmp_path, text(HEADER, "{t:%y%m%d%H%M}," + BAR, in_2020)), in_2020)


def test_digits_whose_year_may_be_short_or_long_are_refused(tmp_path):
    in_2020 = replace(HOURLY, times=HOURLY.times - np.timedelta64(1461, "D"))
    with pytest.raises(Error, match=r"row 2, column 1 \(time\): the time 0801200000 is ambiguous"):
        read(tmp_path, text(HEADER, "{t:%d%m%y%H%M}," + BAR, in_2020))


def test_a_few_hours_of_2019_are_not_read_as_of_1911(tmp_path):
    rows = [f"191106{hour}00,1.1,1.2,1.0,1.1,5" for hour in range(10, 14)]
    with pytest.raises(Error, match="the time 1911061000 is ambiguous"):
        read(tmp_path, [HEADER, *rows])


@pytest.mark.parametrize(
    ("blocks", "last"),
    [
        ([["202401060000"]], "2024-01-06"),  # also whole minutes, as a count of milliseconds
        ([["2401310900", "2401311000", "2402010900"], ["2402011200"]], "2024-02-01T12:00"),
        ([["1704239999"], ["1704240001"]], "2024-01-03T00:00:01"),
    ],
)
def test_a_short_block_of_digits_is_read_like_a_long_one(blocks, last):
    reader = TimeReader(lambda row, column: "", [0], "ymd")
    times = [reader.read(Block(pl.DataFrame({"time": x}), np.arange(len(x)))) for x in blocks]
    assert times[-1][-1] == np.datetime64(last)


def test_a_few_counts_that_look_like_dates_stay_counts(tmp_path):
    rows = [f"{1704240000 + 300 * bar},1.1,1.2,1.0,1.1,5" for bar in range(4)]
    assert read(tmp_path, [HEADER, *rows]).times[0] == np.datetime64("2024-01-03")


def test_a_price_of_six_digits_is_no_clock(tmp_path):
    rows = [f"2025010{day},10{day}000,110000,100000,10{day + 1}000,5" for day in range(1, 8)]
    assert read(tmp_path, rows).columns["open"][:2].tolist() == [101000, 102000]


def test_columns_past_the_volume_without_a_header(tmp_path):
    export = read(tmp_path, text("", ROW + ",{v}00,7"), "real_volume")
    assert_bars(export, real_volume=100 * HOURLY.columns["tick_volume"], spread=7)
    assert_bars(read(tmp_path, text("", ROW + ",0,7")), spread=7)
    rates = text("", ROW + ",7,0")  # the order of MqlRates
    assert_bars(read(tmp_path, rates))
    assert_bars(read(tmp_path, rates, renamed={"spread": "7"}), spread=7)
    with pytest.raises(Error, match="no column is clearly the real_volume"):
        read(tmp_path, rates, "real_volume")


def test_an_adjusted_close_is_no_volume_in_memory_either():
    open_, high, low, close, volume = DAILY.columns.values()
    array = np.column_stack([DAILY.times.astype(int), open_, high, low, close, close / 3, volume])
    assert_bars(read_bars(array), DAILY)


@pytest.mark.parametrize(
    ("content", "message", "renamed"),
    [
        (
            text("", "{s},{o},{h},{l},{c},{l},{v},3"),
            "may be column 6 or 7 or 8",
            {"tick_volume": "7"},
        ),
        (
            text("time,open,high,low,close,Volume BTC,Volume USD", ROW + ",1"),
            'Volume BTC or Volume USD.*tick_volume = "Volume BTC"',
            {"tick_volume": "Volume BTC"},
        ),
        (text(HEADER + ",close", ROW + ",2"), "columns 5 and 7 are both", {"close": "5"}),
    ],
    ids=range(3),
)
def test_a_doubtful_column_is_refused_until_it_is_named(tmp_path, content, message, renamed):
    with pytest.raises(Error, match=message):
        read(tmp_path, content)
    assert_bars(read(tmp_path, content, renamed=renamed))


def test_a_close_before_the_open_needs_a_header(tmp_path):
    with pytest.raises(Error, match=r"close seems to stand before the open.*Add a header"):
        read(tmp_path, text("", "{t},{c},{h},{l},{o},{v}"))


@pytest.mark.parametrize("marks", [".,", ",."])
def test_suffixes_of_volumes(tmp_path, caplog, marks):
    volumes = ["1.005K", "32.94M", "2.1B", "", "-", "730", "1,200.5K"]
    swapped = str.maketrans(".,", marks)
    rows = [
        f'"2023-01-0{day}",'
        + ",".join(f'"{x.translate(swapped)}"' for x in ["38,000"] * 4 + [volume, "0.00%"])
        for day, volume in enumerate(volumes, 1)
    ]
    decimal = "," if marks == ",." else None  # 38.000 may as well be 38
    from_file = read(tmp_path, [INVESTING, *rows], decimal=decimal)
    frame = pl.read_csv(tmp_path / "bars", infer_schema=False)
    for bars in (from_file, read_bars(frame, spelling=Spelling(decimal=decimal))):
        assert bars.columns["tick_volume"].tolist() == [1005, 32.94e6, 2.1e9, 0, 0, 730, 1200500]
        assert (bars.columns["close"] == 38000).all() and bars.point == 1
    assert "row 5 (2023-01-04 00:00:00): the volume is blank, and counts as 0 (2" in caplog.text


def test_a_percentage_settles_a_doubtful_mark_but_overrules_none(tmp_path):
    def close(row, **spelling):
        header = HEADER.replace(",", "\t") + "\tchange"
        price, change = row.split()
        bar = "\t".join(["2024-01-08", *[price] * 4, "5", change])
        return read(tmp_path, [header, bar], **spelling).columns["close"][0]

    assert close("150,123 0.15%") == 150123
    assert close("150,123 0,15%") == close("150.123 0.15%") == 150.123
    with pytest.raises(Error, match=r"in 150\.123, the point may be a decimal mark"):
        close("150.123 0,15%")
    with pytest.raises(Error, match="may be a decimal mark"):
        close("150.123 1,5K")
    assert close("150.123 0,15%", decimal=".") == 150.123


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (HEADER, "1.1,1.2K,1.0,1.1,5", r"row 3, column 3 \(high\): '1.2K' is not a number"),
        (HEADER, "1.1,1.2,1.0,1.1,5X", "'5X' is not a number"),
        (HEADER, "1.1,1.2,null,1.1,5", r"row 3, column 4 \(low\): the value is missing"),
        ("time,open,high,low,close,tickvol", "1.1,1.2,1.0,1.1,", "column 6 .* is missing"),
    ],
)
def test_a_damaged_row_is_refused(tmp_path, header, row, message):
    with pytest.raises(Error, match=message):
        read(tmp_path, [header, lines()[0], f"2024-01-08 01:00,{row}", *lines()[2:]])


@pytest.mark.parametrize("blank", ["null", "", "NaN"])
@pytest.mark.parametrize("header", [["Date,Open,High,Low,Close,Adj Close,Volume"], []])
def test_a_day_without_trading_is_skipped(tmp_path, caplog, header, blank):
    holiday = ",".join(["2023-01-01", *[blank] * 6])
    assert_bars(read(tmp_path, [*header, holiday, *lines(adjusted, DAILY)]), DAILY)
    assert f"no prices, first row {len(header) + 1} (2023-01-01" in caplog.text
    with pytest.raises(Error, match="none of its rows has a price"):
        read(tmp_path, [HEADER, "2023-01-01,null,null,null,null,null"])


@pytest.mark.parametrize(
    ("header", "rest"),
    [
        ("time,open,high,low,close,EMA,EMA,Volume MA", ",NaN,1,2"),
        (HEADER, ","),
        (HEADER, ",0"),
        ("", ""),
    ],
)
def test_no_volume_is_told_if_it_is_read(tmp_path, caplog, header, rest):
    content = text(header, "{t},{o},{h},{l},{c}" + rest)
    assert_bars(read(tmp_path, content), tick_volume=0)
    assert "tick_volume is 0 in every bar" in caplog.text
    caplog.clear()
    read_bars(tmp_path / "bars", ["close"])
    assert not caplog.text


def unfinished(bar):
    return ROW.format(**bar | dict.fromkeys("hlc", bar["o"]) | {"v": 1})


ROWS, EARLY = lines(), unfinished(cells()[99])
REPEATS = {
    "saved twice": [*ROWS[:99], EARLY, *ROWS[99:]],
    "newest first": [*ROWS[:99], EARLY, *ROWS[99:]][::-1],
    "overlapping": [*ROWS[:99], EARLY, *ROWS[60:]],
    "joined with their headers": [*ROWS[:120], "\ufeff" + HEADER, *ROWS[60:]],
    "the older download last": [*ROWS[60:], *ROWS[:99], EARLY],
    "corrected": [*ROWS[:99], ROW.format(**cells()[99] | {"h": 9}), *ROWS[99:]],
}


@pytest.mark.parametrize("name", REPEATS)
def test_a_repeated_bar_counts_once(tmp_path, caplog, name):
    assert_bars(read(tmp_path, [HEADER, *REPEATS[name]]))
    assert "repeat a bar" in caplog.text


def test_two_symbols_are_not_taken_for_repeats(tmp_path):
    with pytest.raises(Error, match=r"rows 2 and 202: both have the time .* two symbols"):
        read(tmp_path, [HEADER, *ROWS, *lines("{t},2,2,2,2,5")])


def test_a_spread_that_is_not_in_points(tmp_path, caplog):
    assert_bars(read(tmp_path, text(HEADER + ",spread", ROW + ",0.00012")))
    assert "such as 0.00012" in caplog.text
    assert_bars(read(tmp_path, text(HEADER + ",spread", ROW + ",")))
    assert_bars(read(tmp_path, text(HEADER + ",spread", ROW + ",1.2")), spread=1.2)
    assert "such as 1.2," in caplog.text


def test_long_padding_counts_only_beside_a_spread(tmp_path):
    padded = "{t},{o:.6f},{h:.6f},{l:.6f},{c:.6f},{v}"
    assert read(tmp_path, text(HEADER, padded)).point == 1e-5
    assert read(tmp_path, text(HEADER + ",spread", padded + ",70")).point == 1e-6
