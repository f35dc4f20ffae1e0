"""Who is shown under budgets: bid rules, prices, pacing, holds, matching and the optimum."""
