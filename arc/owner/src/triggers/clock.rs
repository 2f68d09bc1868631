//! When a timer is due.

use std::time::SystemTime;

use arc_aos::{Error, Result};
use arc_spec::Time;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::{Cause, Trigger};
use crate::words;

const MAX_EXPRESSION: usize = 200;

impl Trigger {
    /// The time of its next firing, which is not after `now` if that should happen at once. Of all
    /// that were missed, only the latest counts.
    pub fn due(&self, now: Time) -> Result<Option<Time>> {
        let (cron, zone, after) = match &self.cause {
            Cause::Cron { cron, zone, after } => (parse(cron)?, find_zone(zone)?, *after),
            Cause::At { at } => return Ok(Some(*at)),
            Cause::Webhook { .. } | Cause::Port { .. } => return Ok(None),
        };
        let local = |time: Time| {
            Time::from_seconds(time.seconds()).timestamp().to_zoned_datetime(zone.clone())
        };
        let plain = |time: jiff::ZonedDateTime| Time::from_seconds(time.timestamp().as_second());
        let first = cron.find_next_occurrence(&local(after), false).ok().map(plain);
        let latest = || cron.find_previous_occurrence(&local(now), true).ok().map(plain);
        Ok(first
            .map(|first| if first < now { latest().unwrap_or(first).max(first) } else { first }))
    }
}

pub(super) fn parse(expression: &str) -> Result<Cron> {
    let refuse = |reason: String| {
        Error::input(format!("that is not a cron expression: {reason}"))
            .fix("give minute, hour, day, month and weekday, as in '30 9 * * mon-fri'")
    };
    if expression.len() > MAX_EXPRESSION || !expression.is_ascii() {
        return Err(refuse(format!("it is not up to {MAX_EXPRESSION} characters of ASCII")));
    }
    // As in Vixie cron, `30 2,14 * * *` runs twice on the days that clocks change too.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.year(Year::Disallowed).build().parse(expression).map_err(|why| refuse(why.to_string()))
}

/// A time with an offset, one on the clocks of `zone`, or a duration from `now`.
pub(super) fn instant(text: &str, zone: &str, now: Time) -> Result<Time> {
    let zone = find_zone(zone)?;
    let on_clocks =
        || text.parse::<DateTime>().ok()?.to_zoned_datetime(zone).ok().map(|it| it.timestamp());
    let from_now = || now.timestamp().checked_add(words::duration(text).ok()?).ok();
    let found = text.parse().ok().or_else(on_clocks).or_else(from_now);
    // An earlier one could not be stored as it is.
    let found = found.filter(|found| found.as_second() >= 0);
    found.and_then(|found| SystemTime::try_from(found).ok()).map(Time::from).ok_or_else(|| {
        Error::input(format!("{text:?} is not a time"))
            .fix("write it like 2031-05-04T09:30:00Z, or like 90m for that long from now")
    })
}

fn find_zone(name: &str) -> Result<TimeZone> {
    if name == "UTC" {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        Error::input(format!("this host knows no time zone {name:?}"))
            .fix("write it like Europe/Paris, and see that the package tzdata is installed")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(cron: &str, after: &str, now: &str) -> Time {
        let (cron, zone, after) = (cron.into(), "America/New_York".into(), after.parse().unwrap());
        let cause = Cause::Cron { cron, zone, after };
        let trigger = Trigger { id: String::new(), session: String::new(), message: None, cause };
        trigger.due(now.parse().unwrap()).unwrap().unwrap()
    }

    /// The firings after `start` on a server that is a second late for each.
    fn firings<const N: usize>(cron: &str, start: &str) -> [String; N] {
        let mut after = start.to_owned();
        [(); N].map(|()| {
            let next = due(cron, &after, &after);
            assert_eq!(
                due(cron, &after, &Time::from_seconds(next.seconds() + 1).to_string()),
                next
            );
            after = next.to_string();
            after[5..16].to_owned()
        })
    }

    #[test]
    fn a_time_that_the_clocks_skip_fires_as_they_land() {
        let expected = ["03-08T07:30", "03-09T07:00", "03-10T06:30"];
        assert_eq!(firings("30 2 * * *", "2025-03-08T00:00:00Z"), expected);
    }

    #[test]
    fn a_time_that_the_clocks_repeat_fires_once_and_an_interval_keeps_its_pace() {
        assert_eq!(firings("30 1 * * *", "2025-11-02T00:00:00Z"), ["11-02T05:30", "11-03T06:30"]);
        assert_eq!(firings("30 1,9 * * *", "2025-11-02T00:00:00Z"), ["11-02T05:30", "11-02T14:30"]);
        let hourly = ["11-02T05:30", "11-02T06:30", "11-02T07:30"];
        assert_eq!(firings("30 * * * *", "2025-11-02T05:00:00Z"), hourly);
    }

    #[test]
    fn of_missed_times_only_the_latest_fires() {
        let late = due("0 9 * * *", "2025-01-01T00:00:00Z", "2025-06-10T12:00:00.5Z");
        assert_eq!(late, "2025-06-09T13:00:00Z".parse().unwrap());
    }

    #[test]
    fn a_clock_that_is_set_back_fires_nothing_again() {
        let next = due("0 9 * * *", "2025-06-09T13:00:00Z", "2025-06-01T00:00:00Z");
        assert_eq!(next, "2025-06-10T13:00:00Z".parse().unwrap());
    }

    #[test]
    fn a_time_has_an_offset_or_a_zone_or_is_a_duration() {
        let now = "2025-06-01T00:00:00Z".parse().unwrap();
        for text in ["2025-06-01T01:30:00Z", "2025-06-01T02:30+01:00", "2025-06-01T03:30", "90m"] {
            assert_eq!(
                instant(text, "Europe/Paris", now),
                Ok("2025-06-01T01:30:00Z".parse().unwrap())
            );
        }
        for text in ["", "soon", "-5m", "2025-13-01T00:00:00Z", "1969-01-01T00:00:00Z"] {
            assert!(instant(text, "UTC", now).is_err(), "{text}");
        }
    }
}
