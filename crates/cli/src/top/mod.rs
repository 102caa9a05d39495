//! `stowage top`: each device's groups, with their processes, budgets and largest holders.

mod table;

use crate::text::printable_json;
use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::widgets::TableState;
use serde_json::json;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;
use stowage_group::GroupView;

const REFRESH_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Print them once, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let groups = groups()?;
    if args.json {
        let text = printable_json(&json!({ "groups": groups }));
        return Ok(writeln!(io::stdout(), "{text}")?);
    }
    ensure!(
        io::stdout().is_terminal(),
        "the output is not a terminal; use --json"
    );
    let result = show(&mut ratatui::try_init()?);
    ratatui::restore();
    result
}

/// Those that have members or a fault, by device.
fn groups() -> Result<Vec<GroupView>> {
    let mut groups = stowage_group::survey()?;
    groups.retain(|group| !group.members.is_empty() || group.error.is_some());
    groups.sort_by(|a, b| a.device.cmp(&b.device));
    Ok(groups)
}

fn show(terminal: &mut DefaultTerminal) -> Result<()> {
    let mut first_row = 0_usize;
    loop {
        let rows = table::rows(&groups()?);
        let page = usize::from(terminal.size()?.height).saturating_sub(2);
        first_row = first_row.min(rows.len().saturating_sub(page));
        terminal.draw(|frame| {
            let parts = [Constraint::Fill(1), Constraint::Length(1)];
            let [body, foot] = Layout::vertical(parts).areas(frame.area());
            let mut state = TableState::new().with_offset(first_row);
            frame.render_stateful_widget(table::table(rows), body, &mut state);
            frame.render_widget("q quits; the arrows and page keys scroll".dim(), foot);
        })?;
        let event = event::poll(REFRESH_EVERY)?.then(event::read).transpose()?;
        let Some(key) = event.and_then(|event| event.as_key_press_event()) else {
            continue;
        };
        first_row = match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
            KeyCode::Up => first_row.saturating_sub(1),
            KeyCode::Down => first_row + 1,
            KeyCode::PageUp => first_row.saturating_sub(page),
            KeyCode::PageDown => first_row + page,
            _ => first_row,
        };
    }
}
