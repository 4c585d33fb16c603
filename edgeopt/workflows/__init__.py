"""Entry points that run a stage and then write its report, so that no stage imports `report`."""
