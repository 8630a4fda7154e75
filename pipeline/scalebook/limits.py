"""The stated limits. docs/config.md lists them for users."""

FEATURES = 10_000
MODEL_FEATURES = 4_000
LEVELS = 4_000
LEVELS_BEFORE_POOLING = 100_000
BANDS = 100
KNOTS = 50
SHAPE_BANDS = 128
BANDS_OF_ALL_SHAPES = 2_048
PAIRS = 20
PAIR_CELLS = 1_024
COLUMNS_IN_PAIRS = 50
LOOKUP_ROWS = 1_000_000
PANELS = 30  # columns that a page draws
FORMULA_NODES = 200
FOLDS = 1_000
# Cross-validation keeps a features-by-features matrix per fold.
FOLD_MATRIX_CELLS = 80_000_000
GRID = 1_000

# Between these, squares and weighted sums of squares neither overflow nor lose digits in Float64.
LARGEST_VALUE = 1e100
SMALLEST_SPREAD = 1e-100

EXACT_INTEGERS = 2.0**53  # Float64 holds every integer below this.

LINE_BYTES = 16 * 2**20
WORKBOOK_BYTES = 200 * 2**20  # unzipped
