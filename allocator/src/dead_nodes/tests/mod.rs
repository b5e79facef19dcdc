mod choosing;
mod judging;
