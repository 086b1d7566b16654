"""What every layer shares: objects, errors, selectors, quantities, time and the Api protocol."""
