"""`python -m langchain_bayespe.cli`."""

from langchain_bayespe.cli import main

raise SystemExit(main())
