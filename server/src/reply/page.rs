//! Pagination of lists.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Result;

const MAX_PAGE_ITEMS: u32 = 100_000;

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub resources: Vec<T>,
    pub total_count: u64,
}

impl<T> Page<T> {
    pub fn try_map<U>(self, change: impl FnMut(T) -> Result<U>) -> Result<Page<U>> {
        Ok(Page {
            resources: self.resources.into_iter().map(change).collect::<Result<_>>()?,
            total_count: self.total_count,
        })
    }
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    pub offset: Option<u32>,
    /// The page size. The default is 100, and the maximum is 100,000.
    pub limit: Option<u32>,
    /// Returns only the entries that contain this text, ignoring case.
    pub search_name: Option<String>,
}

impl Paging {
    pub const ALL: Self = Self { offset: None, limit: Some(MAX_PAGE_ITEMS), search_name: None };

    pub fn offset(&self) -> u32 {
        self.offset.unwrap_or(0)
    }

    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(100).min(MAX_PAGE_ITEMS)
    }

    pub fn paginate<T>(&self, mut all: Vec<T>, name: impl Fn(&T) -> &str) -> Page<T> {
        let search = self.search_name.as_deref().unwrap_or_default().to_lowercase();
        all.retain(|resource| name(resource).to_lowercase().contains(&search));
        let total_count = all.len() as u64;
        Page {
            resources: all.into_iter().skip(self.offset() as usize).take(self.limit() as usize).collect(),
            total_count,
        }
    }
}
