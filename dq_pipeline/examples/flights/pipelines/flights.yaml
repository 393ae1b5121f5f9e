name: flights
description: US On-Time Performance files. Those in incoming/ are made up, with ten bad rows.
source: {files: ["incoming/*.csv", "incoming/*.zip"]}
columns:
  FlightDate:
    type: date
    checks: [&present {not_null: {quarantine: true}}]
  Reporting_Airline: {also_named: [UniqueCarrier], checks: [*present]}
  DOT_ID_Reporting_Airline: {also_named: [AirlineID], type: integer}
  IATA_CODE_Reporting_Airline: {also_named: [Carrier]}
  Tail_Number: {also_named: [TailNum]}
  Flight_Number_Reporting_Airline: {also_named: [FlightNum]}
  Origin: &airport
    checks:
      - *present
      - pattern: {regex: "[A-Z]{3}", ignore_null: true, quarantine: true}
  Dest: *airport

  # Times are HHMM and stay text, to keep their leading zeros. Midnight is 2400.
  CRSDepTime: &scheduled_time
    checks:
      - *present
      - &hhmm
        pattern: {regex: "([01][0-9]|2[0-3])[0-5][0-9]|2400", ignore_null: true, quarantine: true}
  CRSArrTime: *scheduled_time
  DepTime: {checks: [*hhmm]}
  WheelsOff: {checks: [*hhmm]}
  WheelsOn: {checks: [*hhmm]}
  ArrTime: {checks: [*hhmm]}

  CRSElapsedTime:
    type: integer
    checks:
      - *present
      - &within_a_day {range: {max: 1440, ignore_null: true, quarantine: true}}
  ActualElapsedTime: {type: integer, checks: [*within_a_day]}
  AirTime: {type: integer, checks: [*within_a_day]}
  Distance:
    type: integer
    checks:
      - *present
      - range: {min: 1, ignore_null: true, quarantine: true}

  CarrierDelay: &delay_cause
    type: integer
    checks:
      - non_negative: {ignore_null: true, quarantine: true}
  WeatherDelay: *delay_cause
  NASDelay: *delay_cause
  SecurityDelay: *delay_cause
  LateAircraftDelay: *delay_cause

  Year: {type: integer}
  Quarter: {type: integer}
  Month: {type: integer}
  DayofMonth: {type: integer}
  DayOfWeek: {type: integer}
  OriginAirportID: {type: integer}
  OriginAirportSeqID: {type: integer}
  OriginCityMarketID: {type: integer}
  OriginWac: {type: integer}
  DestAirportID: {type: integer}
  DestAirportSeqID: {type: integer}
  DestCityMarketID: {type: integer}
  DestWac: {type: integer}
  DepDelay: {type: integer}
  DepDelayMinutes: {type: integer}
  DepDel15: {type: integer}
  DepartureDelayGroups: {type: integer}
  TaxiOut: {type: integer}
  TaxiIn: {type: integer}
  ArrDelay: {type: integer}
  ArrDelayMinutes: {type: integer}
  ArrDel15: {type: integer}
  ArrivalDelayGroups: {type: integer}
  Cancelled: {type: integer}
  Diverted: {type: integer}
  Flights: {type: integer}
  DistanceGroup: {type: integer}
  TotalAddGTime: {type: integer}
  LongestAddGTime: {type: integer}
  DivAirportLandings: {type: integer}
  DivReachedDest: {type: integer}
  DivActualElapsedTime: {type: integer}
  DivArrDelay: {type: integer}
  DivDistance: {type: integer}
checks:
  - holds:
      name: durations_positive
      condition: CRSElapsedTime > 0 AND ActualElapsedTime > 0 AND AirTime > 0
      where: Cancelled IS DISTINCT FROM 1
      ignore_null: true
      quarantine: true
  - holds:
      name: not_cancelled_and_diverted
      condition: NOT (Cancelled = 1 AND Diverted = 1)
      ignore_null: true
      quarantine: true
  - row_count: {fail: {below: 1}, block: true}
views:
  on_time_by_airline:
    description: The share of flights that arrived under 15 minutes late. A cancelled or diverted one did not.
    query: |
      SELECT Reporting_Airline AS airline, COUNT(*) AS flights,
        AVG(CASE WHEN ArrDelay < 15 THEN 1.0 ELSE 0.0 END) AS on_time_rate
      FROM this GROUP BY Reporting_Airline
  delay_causes:
    description: Minutes of arrival delay by cause.
    query: |
      SELECT 'carrier' AS cause, SUM(CarrierDelay) AS minutes FROM this
      UNION ALL SELECT 'weather', SUM(WeatherDelay) FROM this
      UNION ALL SELECT 'airspace', SUM(NASDelay) FROM this
      UNION ALL SELECT 'security', SUM(SecurityDelay) FROM this
      UNION ALL SELECT 'late aircraft', SUM(LateAircraftDelay) FROM this
  monthly_trend:
    description: Flights, punctuality and cancellations by month.
    query: |
      SELECT YEAR(FlightDate) AS year, MONTH(FlightDate) AS month, COUNT(*) AS flights,
        AVG(CASE WHEN ArrDelay < 15 THEN 1.0 ELSE 0.0 END) AS on_time_rate,
        AVG(ArrDelay) AS mean_arrival_delay, SUM(Cancelled) AS cancelled
      FROM this GROUP BY 1, 2
