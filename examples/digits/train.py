"""Trains a one-layer network on scikit-learn's digits, and reports after each epoch."""

import argparse

from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--alpha", type=float, required=True, help="the L2 penalty")
    parser.add_argument("--width", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=240)
    args = parser.parse_args()

    pixels, labels = load_digits(return_X_y=True)
    train_x, valid_x, train_y, valid_y = train_test_split(
        pixels / 16, labels, test_size=0.3, stratify=labels, random_state=0
    )
    model = MLPClassifier(
        hidden_layer_sizes=[args.width],
        learning_rate_init=args.lr,
        alpha=args.alpha,
        batch_size=32,
        random_state=args.seed,
    )
    for epoch in range(1, args.epochs + 1):
        model.partial_fit(train_x, train_y, classes=range(10))
        chances = model.predict_proba(valid_x)
        loss, accuracy = log_loss(valid_y, chances), accuracy_score(valid_y, chances.argmax(axis=1))
        print(f"METRIC loss={loss:.5f} accuracy={accuracy:.4f} epochs={epoch} step={epoch}")


if __name__ == "__main__":
    main()
