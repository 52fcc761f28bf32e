"""The names of splits, in directories and in a CSV file's `split` column. Earlier names take precedence."""

TRAIN_NAMES = ("train", "training", "bounding_box_train", "image_train")
QUERY_NAMES = ("query", "queries", "probe", "image_query")
GALLERY_NAMES = ("gallery", "bounding_box_test", "image_test", "database")
TEST_NAMES = ("test", "testing")
VALIDATION_NAMES = ("val", "valid", "validation")
