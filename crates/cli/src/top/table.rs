//! The table that `stowage top` draws.

use crate::text::printable;
use ratatui::layout::Constraint;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};
use std::cmp::Reverse;
use stowage::Size;
use stowage_group::{GroupView, MemberView};

const HOLDERS: usize = 3;
const HEADINGS: [&str; 5] = ["Held", "Live", "Peak", "Share", "Limit"];

pub fn table(rows: Vec<Row<'static>>) -> Table<'static> {
    let widths = [Constraint::Fill(1)].into_iter();
    let widths = widths.chain(HEADINGS.map(|_| Constraint::Length(10)));
    let headings = HEADINGS.map(|heading| Line::from(heading).right_aligned());
    let header = Row::new([Line::default()].into_iter().chain(headings));
    Table::new(rows, widths).header(header.reversed())
}

/// `figures` are in the order of the headings.
fn row(depth: usize, label: &str, figures: [Option<u64>; 5]) -> Row<'static> {
    let label = Line::from("  ".repeat(depth) + &printable(label));
    let figures = figures.map(|bytes| bytes.map_or(String::new(), |it| Size(it).to_string()));
    let figures = figures.map(|text| Line::from(text).right_aligned());
    Row::new([label].into_iter().chain(figures))
}

pub fn rows(groups: &[GroupView]) -> Vec<Row<'static>> {
    let mut rows = Vec::new();
    for groups in groups.chunk_by(|a, b| a.device == b.device) {
        let mut members = groups.iter().flat_map(|group| &group.members);
        let product = members.next().map_or("", |it| &it.description.product);
        let label = format!("{} ({product})", groups[0].device).replace(" ()", "");
        let held = groups.iter().map(GroupView::charged_bytes).sum();
        rows.push(row(0, &label, [Some(held), None, None, None, None]).bold());
        for group in groups {
            let figures = [Some(group.charged_bytes()), None, None, None, group.limit];
            rows.push(row(1, &format!("group {}", group.name), figures).cyan());
            if group.error.is_some() {
                rows.push(row(2, "unreadable; --json says why", [None; 5]).red());
            }
            let mut members: Vec<_> = group.members.iter().collect();
            members.sort_by_key(|member| Reverse(member.charged_bytes));
            rows.extend(members.into_iter().flat_map(rows_of_member));
        }
    }
    if rows.is_empty() {
        rows.push(row(0, "No process is in a group", [None; 5]));
    }
    rows
}

fn rows_of_member(member: &MemberView) -> Vec<Row<'static>> {
    let said = &member.description;
    let label = format!("{} {} {}", said.pid, said.device, said.command);
    let (held, share) = (
        member.charged_bytes,
        Some(member.share).filter(|&it| it != 0),
    );
    let (live, peak) = (said.live_bytes, said.peak_bytes);
    let mut rows = vec![row(
        2,
        &label,
        [Some(held), Some(live), Some(peak), share, None],
    )];
    rows.extend(said.budgets.iter().map(|budget| {
        let figures = [Some(budget.held_bytes), None, None, None, budget.limit];
        row(3, &format!("budget {}", budget.name), figures)
    }));
    let holders = said.holders.iter().take(HOLDERS);
    rows.extend(holders.map(|it| row(3, &it.name, [None, Some(it.bytes), None, None, None]).dim()));
    rows
}
