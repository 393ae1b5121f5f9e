"""The 24 checks, as data that each tool's runner translates."""

NOT_NULL = ["year", "carrier", "origin", "dest", "distance", "dep_time", "arr_time", "tailnum"]
RANGES = {
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 23),
    "minute": (0, 59),
    "sched_dep_time": (0, 2359),
    "sched_arr_time": (0, 2359),
    "distance": (50, 5000),
    "dep_delay": (-60, 600),
    "arr_delay": (-90, 600),
    "air_time": (20, 700),
}
LISTS = {
    "origin": ["EWR", "JFK", "LGA"],
    "carrier": ["9E", "AA", "AS", "B6", "DL", "EV", "F9", "FL", "HA", "MQ", "UA", "US", "VX", "WN"],
}
PATTERNS = {"dest": "[A-Z]{3}", "tailnum": "N[0-9A-Z]{2,5}"}
UNIQUE = "id"
COLUMNS = list(dict.fromkeys([UNIQUE, *NOT_NULL, *RANGES, *LISTS, *PATTERNS]))
